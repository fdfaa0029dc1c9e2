package bpf

// The types of capture.h.
type (
	// CaptureSlots says which traces get their packets' bytes.
	CaptureSlots = datapathCaptureSlots
	// CaptureKey tells which visit some bytes belong to.
	CaptureKey = datapathCaptureKey
	// CaptureHead precedes each chunk of bytes in the capture ring.
	CaptureHead = datapathCaptureHead
)
