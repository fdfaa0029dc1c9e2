package view

import "time"

// Player is a Source that plays a recording. Its streams start with all that was
// recorded up to now, and none of its own methods blocks.
type Player interface {
	Source
	// Caption says what the recording is of. Flaw says what it lacks, if anything.
	Caption() string
	Flaw() string

	Length() time.Duration
	Position() time.Duration
	Seek(to time.Duration)
	Speed() float64
	SetSpeed(float64)
	Paused() bool
	SetPaused(bool)
}

// Recorded reports whether the console plays a recording, and so can send nothing.
func Recorded(c Console) bool {
	_, recorded := c.Source().(Player)
	return recorded
}
