/* The registers that the thread had in user space. The architecture numbers them: R_PC and so on. */
inline uint64_t uregs[int number] = __user_register(number);

/*
 * At a function's entry and return, a number that is the same for both and
 * differs from that of every call of the function that the thread is still in.
 */
inline uintptr_t callframe = __call_frame;
