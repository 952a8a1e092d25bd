/* SPDX-License-Identifier: MIT */
/* Things to do at set times. Setting an alarm allocates nothing. The caller locks. */
#ifndef FERRY_BASE_ALARM_H
#define FERRY_BASE_ALARM_H

#include <ferry/api.h>

/* All zeros is an alarm that is not set. */
struct ferry_alarm {
	void (*ring)(struct ferry_alarm *alarm); /* NULL unless it is set */
	uint64_t time;
	struct ferry_alarm *child, *next, *previous;
};

struct ferry_alarms {
	struct ferry_alarm *first;
};

/* An alarm that is set already is moved. */
void ferry_alarm_set(struct ferry_alarms *alarms, struct ferry_alarm *alarm, uint64_t time,
		     void (*ring)(struct ferry_alarm *alarm));

/* Accepts an alarm that is not set. */
void ferry_alarm_cancel(struct ferry_alarms *alarms, struct ferry_alarm *alarm);

/* Unsets and rings each alarm that is due. Returns whether there was one. */
bool ferry_alarms_ring(struct ferry_alarms *alarms, uint64_t now);

static inline uint64_t ferry_alarms_next(const struct ferry_alarms *alarms)
{
	return alarms->first ? alarms->first->time : FERRY_FOREVER;
}

#endif
