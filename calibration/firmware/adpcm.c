#include "adpcm.h"

enum { SIGN = 8, LAST_STEP = 88 };

/* The step sizes of the IMA's 1992 recommended practice. */
static const uint16_t STEPS[LAST_STEP + 1] = {
    7,     8,     9,     10,    11,    12,    13,    14,    16,    17,    19,    21,    23,
    25,    28,    31,    34,    37,    41,    45,    50,    55,    60,    66,    73,    80,
    88,    97,    107,   118,   130,   143,   157,   173,   190,   209,   230,   253,   279,
    307,   337,   371,   408,   449,   494,   544,   598,   658,   724,   796,   876,   963,
    1060,  1166,  1282,  1411,  1552,  1707,  1878,  2066,  2272,  2499,  2749,  3024,  3327,
    3660,  4026,  4428,  4871,  5358,  5894,  6484,  7132,  7845,  8630,  9493,  10442, 11487,
    12635, 13899, 15289, 16818, 18500, 20350, 22385, 24623, 27086, 29794, 32767,
};

struct predictor {
    int32_t value, step;
};

static int32_t clamp(int32_t value, int32_t low, int32_t high)
{
    return value < low ? low : value > high ? high : value;
}

/* The encoder runs this too, so that both ends keep the same prediction. */
static inline void follow(struct predictor *predictor, unsigned code)
{
    int32_t size = STEPS[predictor->step], change = size >> 3;
    for (unsigned bit = 4; bit; bit >>= 1, size >>= 1)
        if (code & bit)
            change += size;
    int32_t value = predictor->value + (code & SIGN ? -change : change);
    int32_t move = code & 4 ? 2 * (int32_t)(code & 3) + 2 : -1;
    predictor->value = clamp(value, INT16_MIN, INT16_MAX);
    predictor->step = clamp(predictor->step + move, 0, LAST_STEP);
}

static unsigned quantise(int32_t error, int32_t size)
{
    unsigned code = error < 0 ? SIGN : 0;
    int32_t rest = error < 0 ? -error : error;
    for (unsigned bit = 4; bit; bit >>= 1, size >>= 1)
        if (rest >= size) {
            code |= bit;
            rest -= size;
        }
    return code;
}

void adpcm_encode(const int16_t *samples, uint8_t *codes, uint32_t count)
{
    struct predictor predictor = {0, 0};
    for (uint32_t index = 0; index < count; index++) {
        unsigned code = quantise(samples[index] - predictor.value, STEPS[predictor.step]);
        follow(&predictor, code);
        codes[index / 2] = (uint8_t)(index % 2 ? codes[index / 2] | code : code << 4);
    }
}

void adpcm_decode(const uint8_t *codes, int16_t *samples, uint32_t count)
{
    struct predictor predictor = {0, 0};
    for (uint32_t index = 0; index < count; index++) {
        follow(&predictor, codes[index / 2] >> (index % 2 ? 0 : 4) & 0xf);
        samples[index] = (int16_t)predictor.value;
    }
}
