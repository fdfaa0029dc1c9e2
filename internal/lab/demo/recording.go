package demo

import _ "embed" // For the recording.

// Recording is the demo as "make demo-recording" saw it, for where no lab can run.
//
//go:embed demo.jrec
var Recording string
