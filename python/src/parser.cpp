#include <NvOnnxParser.h>
#include <nanobind/stl/filesystem.h>

#include "binding.h"

namespace ingot::python {
namespace {

/// A copy of an IParserError, which the next parse would free.
struct ParserError {
  nvonnxparser::ErrorCode code;
  std::string description;
  int32_t node;
  std::string node_name;
  std::string node_operator;
};

template <class Parser>
void bind_errors(ApiClass<Parser>& parser) {
  const auto get_error = [](const Parser& self, int32_t index) {
    const nvonnxparser::IParserError* error = self.getError(index);
    if (!error) throw nb::index_error("there is no such error");
    return ParserError{error->code(), error->desc(), error->node(), error->nodeName(), error->nodeOperator()};
  };
  parser.getter("num_errors", &Parser::getNbErrors)
      .method("get_error", get_error, "index"_a)
      .method("clear_errors", &Parser::clearErrors);
}

void bind_parser_refitter(nb::module_& module) {
  using Refitter = nvonnxparser::IParserRefitter;
  const auto create = [](IRefitter& refitter, ILogger& logger) {
    return call_ingot([&] { return created(nvonnxparser::createParserRefitter(refitter, logger)); });
  };
  const auto from_bytes = [](Refitter& self, nb::handle model, const std::optional<std::filesystem::path>& path) {
    const Bytes bytes = bytes_of(model);
    return call_ingot([&] { return self.refitFromBytes(bytes.data(), bytes.size(), path ? path->c_str() : nullptr); });
  };
  const auto from_file = [](Refitter& self, const std::filesystem::path& path) {
    return self.refitFromFile(path.c_str());
  };
  ApiClass<Refitter> refitter(module, "OnnxParserRefitter");
  refitter.type.def(nb::new_(create), "refitter"_a, "logger"_a, nb::keep_alive<0, 2>(), nb::keep_alive<0, 3>());
  refitter.unguarded("refit_from_bytes", from_bytes, "model"_a, "path"_a = nb::none())
      .method("refit_from_file", from_file, "model"_a);
  bind_errors(refitter);
}

}  // namespace

void bind_parser(nb::module_& module) {
  using nvonnxparser::IParser;
  const auto describe = [](const ParserError& error) { return lenient_text(error.description.c_str()); };
  nb::class_<ParserError>(module, "ParserError")
      .def("code", [](const ParserError& error) { return error.code; })
      .def("node", [](const ParserError& error) { return error.node; })
      .def("node_name", [](const ParserError& error) { return error.node_name; })
      .def("node_operator", [](const ParserError& error) { return error.node_operator; })
      .def("desc", describe)
      .def("__repr__", describe);

  const auto create = [](INetworkDefinition& network, ILogger& logger) {
    return call_ingot([&] { return created(nvonnxparser::createParser(network, logger)); });
  };
  const auto parse = [](IParser& parser, nb::handle model, const std::optional<std::filesystem::path>& path) {
    const Bytes bytes = bytes_of(model);
    return call_ingot([&] { return parser.parse(bytes.data(), bytes.size(), path ? path->c_str() : nullptr); });
  };
  const auto parse_file = [](IParser& parser, const std::filesystem::path& path) {
    return parser.parseFromFile(path.c_str(), 0);
  };
  ApiClass<IParser> parser(module, "OnnxParser");
  parser.type.def(nb::new_(create), "network"_a, "logger"_a, nb::keep_alive<0, 2>(), nb::keep_alive<0, 3>());
  parser.unguarded("parse", parse, "model"_a, "path"_a = nb::none())
      .method("parse_from_file", parse_file, "model"_a)
      .method("supports_operator", &IParser::supportsOperator, "op_name"_a)
      .method("get_used_vc_plugin_libraries", [](const IParser&) { return std::vector<std::string>(); })
      .property("flags", INGOT_PAIR(Flags))
      .method("set_flag", &IParser::setFlag, "flag"_a)
      .method("clear_flag", &IParser::clearFlag, "flag"_a)
      .method("get_flag", &IParser::getFlag, "flag"_a);
  bind_errors(parser);
  allow_with(parser.type);
  bind_parser_refitter(module);
}

}  // namespace ingot::python
