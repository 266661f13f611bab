#include "records.h"

#include "platform.h"

enum { LINE_BYTES = 128, MARK_BYTES = sizeof RECORD_MARK - 1, CHECKSUM_DIGITS = 8 };

static const char HEXADECIMAL[] = "0123456789abcdef";
static uint32_t checksum;

uint32_t crc32_add(uint32_t crc, uint8_t byte)
{
    crc = ~crc ^ byte;
    for (int bit = 0; bit < 8; bit++)
        crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    return ~crc;
}

uint64_t divide(uint64_t dividend, uint32_t divisor, uint32_t *remainder)
{
    uint64_t rest = 0;
    for (int bit = 0; bit < 64; bit++) {
        rest = rest << 1 | dividend >> 63;
        dividend <<= 1;
        if (rest >= divisor) {
            rest -= divisor;
            dividend |= 1;
        }
    }
    *remainder = (uint32_t)rest;
    return dividend;
}

static void put(const char *text)
{
    for (; *text; text++) {
        checksum = crc32_add(checksum, (uint8_t)*text);
        uart_put(*text);
    }
}

static void put_number(uint64_t number)
{
    char digits[21];
    char *first = digits + sizeof digits - 1;
    *first = '\0';
    do {
        uint32_t digit;
        number = divide(number, 10, &digit);
        *--first = (char)('0' + digit);
    } while (number);
    put(first);
}

static char checksum_digit(uint32_t crc, int place)
{
    return HEXADECIMAL[crc >> (28 - 4 * place) & 0xf];
}

void record_open(const char *word)
{
    checksum = 0;
    put(RECORD_MARK);
    put(word);
}

void record_word(const char *word)
{
    put(" ");
    put(word);
}

void record_number(uint64_t number)
{
    put(" ");
    put_number(number);
}

void record_field(const char *name, uint64_t number)
{
    record_word(name);
    put("=");
    put_number(number);
}

void record_close(void)
{
    uint32_t crc = checksum;
    put(" *");
    for (int place = 0; place < CHECKSUM_DIGITS; place++)
        uart_put(checksum_digit(crc, place));
    put("\r\n");
}

/* If the line is whole, cut its checksum off. */
static bool accept(char *line, int length)
{
    int body = length - CHECKSUM_DIGITS - 2;
    if (body < MARK_BYTES)
        return false;
    uint32_t crc = 0;
    for (int index = 0; index < body; index++)
        crc = crc32_add(crc, (uint8_t)line[index]);
    for (int place = 0; place < CHECKSUM_DIGITS; place++)
        if (line[body + 2 + place] != checksum_digit(crc, place))
            return false;
    line[body] = '\0';
    return true;
}

char *record_receive(void)
{
    static char line[LINE_BYTES];
    int length = 0;
    for (;;) {
        int received = uart_get();
        counter_now(); /* a 32-bit counter must be seen at least once per wrap */
        if (received == RECORD_MARK[0])
            length = 0;
        if (received == RECORD_PAUSE) {
            record_open("more");
            record_close();
        } else if (received == '\n' || received == '\r') {
            if (accept(line, length))
                return line + MARK_BYTES;
            length = 0;
        } else if (received >= 0 && length < LINE_BYTES) {
            line[length++] = (char)received;
        }
    }
}
