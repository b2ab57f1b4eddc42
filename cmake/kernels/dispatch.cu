// The checks, selection and tuning, which would otherwise take seconds to compile in each file that makes a call.
#include "convoy/api/one_call.hpp"
#include "convoy/api/plan.hpp"

namespace convoy::detail {

template Status check_choose_and_launch<>(const Call&, const Kernels&, const Options&, ContextState&);
template Result<std::shared_ptr<const Choice>> check_and_choose<>(const Problem&, const Kernels&, const Options&,
                                                                  Context&);

}  // namespace convoy::detail
