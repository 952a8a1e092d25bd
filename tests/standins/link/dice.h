/* SPDX-License-Identifier: GPL-2.0-only */
/* Repeatable random numbers: SplitMix64, whose whole state is the seed. */
#ifndef FERRY_STANDINS_DICE_H
#define FERRY_STANDINS_DICE_H

#include <stdbool.h>
#include <stdint.h>

static inline uint64_t roll(uint64_t *dice)
{
	uint64_t value = *dice += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

static inline uint64_t roll_below(uint64_t *dice, uint64_t limit)
{
	return limit ? roll(dice) % limit : 0;
}

static inline bool roll_one_in(uint64_t *dice, uint64_t odds)
{
	return !roll_below(dice, odds);
}

/* From @least to @most, with each power of two between them about as likely as the next. */
static inline uint64_t roll_scale(uint64_t *dice, uint64_t least, uint64_t most)
{
	unsigned int halvings = roll_below(dice, 64 - __builtin_clzll(most / least | 1));
	uint64_t top = most >> halvings, value = top - roll_below(dice, top / 2);

	return value < least ? least : value;
}

#endif
