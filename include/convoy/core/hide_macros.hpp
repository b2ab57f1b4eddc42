// <windows.h> defines these names as macros. Each public header hides them from convoy's code, and then includes
// restore_macros.hpp. The pairs nest, so neither file has an include guard.
#pragma push_macro("min")
#pragma push_macro("max")
#pragma push_macro("small")
#pragma push_macro("near")
#pragma push_macro("far")
#undef min
#undef max
#undef small
#undef near
#undef far
