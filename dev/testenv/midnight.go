package testenv

import "time"

// ClearOfMidnight holds a test back if the day is about to end in UTC. Statements, quotas and caps begin afresh then.
func ClearOfMidnight() {
	const day, margin = 24 * time.Hour, 2 * time.Minute
	if left := time.Until(time.Now().Truncate(day).Add(day)); left < margin {
		time.Sleep(left)
	}
}
