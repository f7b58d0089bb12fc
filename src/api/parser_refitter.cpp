// nvonnxparser::IParserRefitter, in terms of the public API.

#include <memory>

#include "NvOnnxParser.h"
#include "api/reporter.h"
#include "ingot/engine.h"

namespace ingot::api {
namespace {

using CreateParser = nvonnxparser::IParser* (*)(nv::INetworkDefinition*, nv::ILogger*);

class ParserRefitter final : public nvonnxparser::IParserRefitter {
 public:
  ParserRefitter(nv::IRefitter& refitter, nv::ILogger& logger, CreateParser create_parser)
      : refitter_(refitter), logger_(logger), create_parser_(create_parser) {}

  bool refitFromBytes(const void* data, size_t size, const char* path) noexcept override {
    return start() && parser_->parse(data, size, path) && setWeightsFrom(refitter_, *network_);
  }
  bool refitFromFile(const char* path) noexcept override {
    return start() && parser_->parseFromFile(path, 0) && setWeightsFrom(refitter_, *network_);
  }

  int32_t getNbErrors() const noexcept override { return parser_ ? parser_->getNbErrors() : 0; }
  const nvonnxparser::IParserError* getError(int32_t index) const noexcept override {
    return parser_ ? parser_->getError(index) : nullptr;
  }
  void clearErrors() noexcept override { parser_.reset(); }

 private:
  bool start() noexcept {
    const std::unique_ptr<nv::IBuilder> builder(nv::createInferBuilder(logger_));
    network_.reset(builder ? builder->createNetworkV2(0) : nullptr);
    parser_.reset(create_parser_(network_.get(), &logger_));
    return parser_ != nullptr;
  }

  nv::IRefitter& refitter_;
  nv::ILogger& logger_;
  CreateParser create_parser_;
  std::unique_ptr<nv::INetworkDefinition> network_;
  std::unique_ptr<nvonnxparser::IParser> parser_;
};

}  // namespace
}  // namespace ingot::api

nvonnxparser::IParserRefitter* ingotCreateParserRefitter(nvinfer1::IRefitter* refitter, nvinfer1::ILogger* logger,
                                                         ingot::api::CreateParser createParser) noexcept {
  using namespace ingot::api;
  return Reporter(*logger).attempt("createParserRefitter",
                                   [&] { return new ParserRefitter(*refitter, *logger, createParser); });
}
