// An environment variable that is set for the length of a scope.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace convoy::test {

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value, 1);
  }

  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

  ~ScopedVariable() { static_cast<void>(old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_)); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

}  // namespace convoy::test
