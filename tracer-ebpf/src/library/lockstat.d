/* args[2] of the lockstat provider's rw-block and rw-spin. */

inline int RW_WRITER = 0;
inline int RW_READER = 1;
