// A fixture that runs each test on each instruction set that this processor has.
#pragma once

#include <string>

#include <gtest/gtest.h>

#include "convoy/cpu/instruction_set.hpp"
#include "tests/cpu/scoped_variable.hpp"

namespace convoy::test {

using detail::cpu::InstructionSet;
using detail::cpu::traits_of;

class OnEachInstructionSet : public ::testing::TestWithParam<InstructionSet> {
 protected:
  void SetUp() override {
    if (!detail::cpu::is_available(GetParam())) GTEST_SKIP() << "this processor lacks " << traits_of(GetParam()).name;
  }

  static bool has_dot_products() { return detail::cpu::detect_dot_products(GetParam()); }

 private:
  ScopedVariable forced_{"CONVOY_CPU_ISA", traits_of(GetParam()).name};
};

#define CONVOY_ON_EACH_INSTRUCTION_SET(Suite)                                                          \
  INSTANTIATE_TEST_SUITE_P(                                                                            \
      , Suite,                                                                                         \
      ::testing::Values(InstructionSet::scalar, InstructionSet::avx2, InstructionSet::avx512,          \
                        InstructionSet::avx512_fp16, InstructionSet::neon, InstructionSet::neon_fp16), \
      [](const auto& set) { return std::string(traits_of(set.param).name); })

}  // namespace convoy::test
