package suggest

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

// maxLine is far beyond an event that quotes the longest rule.
const maxLine = 1 << 20

// ErrNoFlowLog says that not one line of a file is an event or a count of lost ones.
var ErrNoFlowLog = errors.New("not a flow log: expected JSON lines, as from 'juneau-top events -o json'")

// logLine is an event, or with Lost a count of lost ones.
type logLine struct {
	Time                            time.Time
	Hook, Verdict, Direction, Proto string
	Saddr, Daddr                    netip.Addr
	Sport, Dport                    uint16
	Reason                          uint32
	SrcPod                          string `json:"src_pod"`
	DstPod                          string `json:"dst_pod"`
	TCPFlags                        string `json:"tcp_flags"`
	Lost                            *uint64
}

// ReadLog adds a flow log, plain or gzipped. Files may come in any order, and
// overlap. Lines that are cut off or damaged are skipped, and noted under name.
func (t *Traffic) ReadLog(name string, r io.Reader) error {
	in := bufio.NewReaderSize(r, maxLine)
	if magic, _ := in.Peek(2); string(magic) == "\x1f\x8b" { // An error comes again with the first line.
		plain, err := gzip.NewReader(in)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		in = bufio.NewReaderSize(plain, maxLine)
	}
	var good, bad, firstBad int
	// A log that was cut off within its first line is still a log.
	begins, _ := in.Peek(len(`{"time"`))
	isLog := bytes.HasPrefix([]byte(`{"time"`), begins)
	for number := 1; ; number++ {
		line, err := readLine(in)
		switch {
		case len(bytes.TrimSpace(line)) == 0:
		case t.addLine(line):
			good++
		default:
			if bad++; bad == 1 {
				firstBad = number
			}
		}
		if errors.Is(err, io.ErrUnexpectedEOF) {
			t.Gap("%s is cut off at line %d", name, number)
		} else if err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("%s: %w", name, err)
		}
		if err != nil {
			break
		}
	}
	if good == 0 && bad > 0 && (bad > 1 || !isLog) {
		return fmt.Errorf("%s: %w", name, ErrNoFlowLog)
	}
	if bad > 0 {
		t.Gap("%s: skipped %s, cut off or damaged, from line %d", name, count(bad, "line"), firstBad)
	}
	return nil
}

// readLine returns a line that is valid until the next read. One that is too
// long comes back as a stub that is not JSON.
func readLine(in *bufio.Reader) ([]byte, error) {
	line, err := in.ReadSlice('\n')
	for errors.Is(err, bufio.ErrBufferFull) {
		line = []byte("{")
		_, err = in.ReadSlice('\n')
	}
	return line, err
}

func (t *Traffic) addLine(data []byte) bool {
	var line logLine
	if json.Unmarshal(data, &line) != nil {
		return false
	}
	if line.Lost != nil {
		t.lost += *line.Lost
		return true
	}
	e := &nodev1.Event{
		Time: line.Time.UnixNano(), Reason: line.Reason, SrcPod: line.SrcPod, DstPod: line.DstPod,
		Saddr: line.Saddr.AsSlice(), Daddr: line.Daddr.AsSlice(), Sport: uint32(line.Sport), Dport: uint32(line.Dport),
		Hook:      named(line.Hook, nodev1.Hook_name, trace.HookName),
		Verdict:   named(line.Verdict, nodev1.Verdict_name, trace.VerdictName),
		Direction: named(line.Direction, nodev1.Direction_name, trace.DirectionName),
	}
	if line.Saddr.IsValid() {
		protocol, err := policy.ParseProtocol(line.Proto)
		if err != nil || protocol < 0 {
			return false
		}
		e.Proto = uint32(protocol)
	}
	if strings.Contains(line.TCPFlags, "SYN") {
		e.TcpFlags |= tcpSYN
	}
	if strings.Contains(line.TCPFlags, "ACK") {
		e.TcpFlags |= tcpACK
	}
	if line.Time.IsZero() || e.Hook == 0 || e.Verdict == 0 {
		return false
	}
	t.addEvent(e)
	return true
}

// named returns the value of an enum that prints as word, or zero.
func named[E ~int32](word string, values map[int32]string, name func(E) string) E {
	for value := range values {
		if name(E(value)) == word {
			return E(value)
		}
	}
	return 0
}
