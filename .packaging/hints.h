// compiler.py adds this to the machine's C. It changes only the speed.
#ifndef HYPERLAG_HINTS
#define HYPERLAG_HINTS

#ifdef __GNUC__

// The function stays apart, and takes in all that it calls, except others with this mark.
#define WHOLE(function) __attribute__((flatten, noinline)) __typeof__(function) function;

#define RARE(function) __attribute__((cold)) __typeof__(function) function;
RARE(CPy_AddTraceback)
RARE(CPy_AttributeError)
RARE(CPy_TypeErrorTraceback)

#define highest_bit(value) (63 ^ __builtin_clzll(value))
#define lowest_bit(value) __builtin_ctzll(value)

#else

#define WHOLE(function)
#define highest_bit CPyDef_arithmetic___highest_bit
#define lowest_bit CPyDef_arithmetic___lowest_bit

#endif

// The usual cases of two of mypyc's library functions, where they can be inlined.

static inline PyObject *list_item(PyObject *list, int64_t index) {
    if (unlikely((uint64_t)index >= (uint64_t)PyList_GET_SIZE(list)))
        return CPyList_GetItemInt64Borrow(list, index);
    PyObject *item = PyList_GET_ITEM(list, index);
    if (item == NULL)
        CPy_Unreachable();
    return item;
}
#define CPyList_GetItemInt64Borrow list_item

static inline int64_t floor_divide(int64_t dividend, int64_t divisor) {
    if (unlikely(dividend < 0 || divisor <= 0))
        return CPyInt64_Divide(dividend, divisor);
    return dividend / divisor;
}
#define CPyInt64_Divide floor_divide

#endif
