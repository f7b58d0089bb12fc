// The handles on loops, conditionals and their boundary layers.

#include "api/scopes.h"

#include "api/property.h"
#include "network/layers/scope.h"

namespace ingot::api {
namespace {

using layers::BoundaryLayer;
using Role = BoundaryLayer::Role;
using enum nv::LayerType;

template <class Interface, nv::LayerType kType, class Owner, int kMostInputs>
class BoundaryHandle : public LayerHandle<Interface, kType, kMostInputs> {
 public:
  BoundaryHandle(Definition& definition, BoundaryLayer& layer, Owner& owner)
      : LayerHandle<Interface, kType, kMostInputs>(definition, layer), my_(layer), owner_(owner) {}

 protected:
  /// A change to one boundary is a change to all of the scope's exits.
  void changed() noexcept final { this->editor_.network().edited(); }

  BoundaryLayer& my_;
  Owner& owner_;
};

template <class Interface, nv::LayerType kType, int kMostInputs = 0>
struct LoopPart : BoundaryHandle<Interface, kType, nv::ILoop, kMostInputs> {
  using BoundaryHandle<Interface, kType, nv::ILoop, kMostInputs>::BoundaryHandle;
  nv::ILoop* getLoop() const noexcept final { return &this->owner_; }
};

template <class Interface, nv::LayerType kType>
struct ConditionalPart final : BoundaryHandle<Interface, kType, nv::IIfConditional, 0> {
  using BoundaryHandle<Interface, kType, nv::IIfConditional, 0>::BoundaryHandle;
  nv::IIfConditional* getConditional() const noexcept override { return &this->owner_; }
};

struct TripLimit final : LoopPart<nv::ITripLimitLayer, kTRIP_LIMIT> {
  using LoopPart::LoopPart;
  nv::TripLimit getTripLimit() const noexcept override {
    return my_.role == Role::count ? nv::TripLimit::kCOUNT : nv::TripLimit::kWHILE;
  }
};

struct Iterator final : LoopPart<nv::IIteratorLayer, kITERATOR> {
  using LoopPart::LoopPart;
  INGOT_PROPERTY(int32_t, Axis, my_.axis)
  INGOT_PROPERTY(bool, Reverse, my_.reverse)
};

struct LoopOutput final : LoopPart<nv::ILoopOutputLayer, kLOOP_OUTPUT, 2> {
  using LoopPart::LoopPart;
  INGOT_PROPERTY(int32_t, Axis, my_.axis)
  nv::LoopOutput getLoopOutput() const noexcept override {
    if (my_.role == Role::last_value) return nv::LoopOutput::kLAST_VALUE;
    return my_.reverse ? nv::LoopOutput::kREVERSE : nv::LoopOutput::kCONCATENATE;
  }
};

template <class Interface>
class ScopeHandle : public Interface {
 public:
  ScopeHandle(Definition& definition, std::string name) : definition_(definition), scope_{std::move(name)} {}

  void setName(const char* name) noexcept final {
    definition_.reporter.attempt(__func__, [&] { scope_.name = text_of(name); });
  }
  const char* getName() const noexcept final { return scope_.name.c_str(); }

 protected:
  template <class Handle>
  Handle* add(const char* call, Role role, std::initializer_list<nv::ITensor*> inputs, int axis = 0,
              bool reverse = false) noexcept {
    return definition_.reporter.attempt(call, [&] {
      auto layer = std::make_unique<BoundaryLayer>(scope_, role);
      for (const nv::ITensor* input : inputs) layer->inputs.push_back(&definition_.tensor_of(input));
      layer->axis = axis;
      layer->reverse = reverse;
      scope_.boundaries.push_back(layer.get());
      definition_.network.edited();
      const int outputs = layer->is_entry() || layer->is_exit() ? 1 : 0;
      return definition_.template add<Handle>(std::move(layer), outputs, *this);
    });
  }

 private:
  Definition& definition_;
  layers::Scope scope_;
};

class LoopHandle final : public ScopeHandle<nv::ILoop> {
 public:
  using ScopeHandle::ScopeHandle;

  nv::ITripLimitLayer* addTripLimit(nv::ITensor& limit, nv::TripLimit kind) noexcept override {
    return add<TripLimit>(__func__, kind == nv::TripLimit::kCOUNT ? Role::count : Role::test, {&limit});
  }
  nv::IRecurrenceLayer* addRecurrence(nv::ITensor& initial) noexcept override {
    return add<LoopPart<nv::IRecurrenceLayer, kRECURRENCE, 2>>(__func__, Role::recurrence, {&initial});
  }
  nv::IIteratorLayer* addIterator(nv::ITensor& tensor, int32_t axis, bool reverse) noexcept override {
    return add<Iterator>(__func__, Role::iterator, {&tensor}, axis, reverse);
  }
  nv::ILoopOutputLayer* addLoopOutput(nv::ITensor& tensor, nv::LoopOutput kind, int32_t axis) noexcept override {
    const Role role = kind == nv::LoopOutput::kLAST_VALUE ? Role::last_value : Role::stack;
    return add<LoopOutput>(__func__, role, {&tensor}, axis, kind == nv::LoopOutput::kREVERSE);
  }
};

class ConditionalHandle final : public ScopeHandle<nv::IIfConditional> {
 public:
  using ScopeHandle::ScopeHandle;

  nv::IConditionLayer* setCondition(nv::ITensor& condition) noexcept override {
    return add<ConditionalPart<nv::IConditionLayer, kCONDITION>>(__func__, Role::condition, {&condition});
  }
  nv::IIfConditionalInputLayer* addInput(nv::ITensor& input) noexcept override {
    return add<ConditionalPart<nv::IIfConditionalInputLayer, kCONDITIONAL_INPUT>>(__func__, Role::input, {&input});
  }
  nv::IIfConditionalOutputLayer* addOutput(nv::ITensor& if_true, nv::ITensor& if_false) noexcept override {
    return add<ConditionalPart<nv::IIfConditionalOutputLayer, kCONDITIONAL_OUTPUT>>(__func__, Role::choice,
                                                                                    {&if_true, &if_false});
  }
};

}  // namespace

std::shared_ptr<nv::ILoop> make_loop(Definition& definition, std::string name) {
  return std::make_shared<LoopHandle>(definition, std::move(name));
}

std::shared_ptr<nv::IIfConditional> make_conditional(Definition& definition, std::string name) {
  return std::make_shared<ConditionalHandle>(definition, std::move(name));
}

}  // namespace ingot::api
