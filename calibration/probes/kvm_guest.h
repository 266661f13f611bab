/* The minimal guest's memory, shared by its code and by the program that runs it. */
#define GUEST_CODE 0x1000
#define GUEST_PAGE_TABLES 0x2000 /* three pages */
#define GUEST_DESCRIPTORS 0x5000
#define GUEST_VECTORS 0x6000
#define GUEST_STACK 0x8000
#define GUEST_STAMPS 0x10000 /* pairs of time-stamp counter readings */

#define TIMER_VECTOR 0x40
#define SPURIOUS_VECTOR 0xff
#define PORT_ECHO 0x10
#define PORT_DONE 0x11
