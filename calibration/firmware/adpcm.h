/* IMA ADPCM: 16-bit samples to 4-bit codes and back, the first code in a byte's high half. */
#ifndef ADPCM_H
#define ADPCM_H

#include <stdint.h>

void adpcm_encode(const int16_t *samples, uint8_t *codes, uint32_t count);
void adpcm_decode(const uint8_t *codes, int16_t *samples, uint32_t count);

#endif
