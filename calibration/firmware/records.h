/* The line format, the same in both directions: "@hl WORD FIELD ... *CRC32".
 * The checksum is zlib's, in hexadecimal, over everything before the space and the star. */
#ifndef RECORDS_H
#define RECORDS_H

#include <stdint.h>

#define RECORD_MARK "@hl "
/* The host sends this after every few bytes and awaits "more": a receive buffer may hold only 16. */
#define RECORD_PAUSE '&'
#define RECORD_VERSION 1

void record_open(const char *word);
void record_word(const char *word);
void record_number(uint64_t number);
void record_field(const char *name, uint64_t number);
void record_close(void);
/* Wait for a line whose checksum is right, and return what follows its mark. */
char *record_receive(void);

uint32_t crc32_add(uint32_t crc, uint8_t byte);
/* 64-bit division without the compiler's library, which is built for Linux's calling rules. */
uint64_t divide(uint64_t dividend, uint32_t divisor, uint32_t *remainder);

#endif
