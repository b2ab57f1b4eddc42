// convoy_torch._native, whose types are in _native.pyi.
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "convolution.hpp"
#include "fused.hpp"
#include "journal.hpp"

namespace convoy_torch {
namespace {

Formula formula_of(const py::handle& given) {
  const auto read = [&](const char* name, auto& field) {
    field = given.attr(name).cast<std::remove_reference_t<decltype(field)>>();
  };
  Formula formula;
  read("input", formula.input);
  read("weight", formula.weight);
  read("stride", formula.stride);
  read("padding_before", formula.padding_before);
  read("padding_after", formula.padding_after);
  read("dilation", formula.dilation);
  read("transposed", formula.transposed);
  read("output_padding", formula.output_padding);
  read("groups", formula.groups);
  read("input_scale", formula.input_scale);
  read("input_shift", formula.input_shift);
  read("input_activation", formula.input_activation.name);
  read("input_parameters", formula.input_activation.parameters);
  read("upsample", formula.upsample);
  read("padding_mode", formula.padding_mode);
  read("scale", formula.scale);
  read("bias", formula.bias);
  read("pixel_shuffle", formula.pixel_shuffle);
  read("residual_before", formula.residual_before);
  read("activation", formula.activation.name);
  read("parameters", formula.activation.parameters);
  read("residual_after", formula.residual_after);
  return formula;
}

std::string run_from_python(const py::handle& given, const at::Tensor& out, const std::optional<at::Tensor>& statistics,
                            PreparedFilters* prepared) {
  const Formula formula = formula_of(given);
  const py::gil_scoped_release other_threads_may_run;
  return run_fused(formula, out, statistics, prepared);
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  py::class_<PreparedFilters>(module, "PreparedFilters").def(py::init()).def("__len__", &PreparedFilters::size);
  module.def("set_serving", torch::wrap_pybind_function(set_serving));
  module.def("run_fused", torch::wrap_pybind_function(run_from_python));
  module.def("why_not_fused", torch::wrap_pybind_function(why_not_fused));
  module.def("set_journal_open", [](bool open) { journal.set_open(open); });
  module.def("take_journal", [] { return journal.take(); });
  module.def("write_journal",
             [](const char* part, bool transposed, const at::Tensor& x, const at::Tensor& w, bool on_convoy,
                const std::string& detail) { journal.write(part, transposed, x, w, on_convoy, detail); });
}

}  // namespace convoy_torch
