package event

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// maxLine is far beyond an event that quotes the longest rule.
const maxLine = 1 << 20

// ErrNoFlowLog says that not one line of a file is an event or a count of lost ones.
var ErrNoFlowLog = errors.New("not a flow log: expected JSON lines, as from 'juneau-top events -o json'")

// LogGaps says what a flow log lacks. Lines count from 1.
type LogGaps struct {
	// Lost sums the log's own counts of lost events.
	Lost uint64
	// Skipped counts the lines that are cut off or damaged, from line FirstSkipped.
	Skipped, FirstSkipped int
	// CutOffAt is the line in which a gzipped log ends early or is damaged, or zero.
	CutOffAt int
}

// Flaws says which lines of the log of that name could not be read.
func (g LogGaps) Flaws(name string) (flaws []string) {
	if g.CutOffAt > 0 {
		flaws = append(flaws, fmt.Sprintf("%s is cut off at line %d", name, g.CutOffAt))
	}
	if g.Skipped > 0 {
		flaws = append(flaws, fmt.Sprintf("%s: skipped %s, cut off or damaged, from line %d", name, text.Count(g.Skipped, "line"), g.FirstSkipped))
	}
	return flaws
}

// ReadLog calls add for each event of a flow log, plain or gzipped.
func ReadLog(r io.Reader, add func(node string, e *nodev1.Event)) (LogGaps, error) {
	var gaps LogGaps
	in := bufio.NewReaderSize(r, maxLine)
	if magic, _ := in.Peek(2); string(magic) == "\x1f\x8b" { // An error comes again with the first line.
		plain, err := gzip.NewReader(in)
		if err != nil {
			return gaps, err
		}
		in = bufio.NewReaderSize(plain, maxLine)
	}
	// A log that was cut off within its first line is still a log.
	begins, _ := in.Peek(len(`{"time"`))
	isLog, good := bytes.HasPrefix([]byte(`{"time"`), begins), false
	for number := 1; ; number++ {
		data, err := readLine(in)
		var line logLine
		if parsed := json.Unmarshal(data, &line) == nil; parsed && line.Lost != nil {
			gaps.Lost, good = gaps.Lost+*line.Lost, true
		} else if e := line.event(); parsed && e != nil {
			add(line.Node, e)
			good = true
		} else if len(bytes.TrimSpace(data)) > 0 {
			if gaps.Skipped++; gaps.Skipped == 1 {
				gaps.FirstSkipped = number
			}
		}
		switch {
		case err == nil:
			continue
		case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, gzip.ErrChecksum), errors.Is(err, gzip.ErrHeader), errors.As(err, new(flate.CorruptInputError)):
			gaps.CutOffAt = number
		case !errors.Is(err, io.EOF):
			return gaps, err
		}
		if !good && gaps.Skipped > 0 && (gaps.Skipped > 1 || !isLog) {
			return gaps, ErrNoFlowLog
		}
		return gaps, nil
	}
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

// logLine is an event, or with Lost a count of lost ones.
type logLine struct {
	Time                            time.Time
	Hook, Verdict, Direction, Proto string
	Policy, Rule, Cause, Note       string
	Saddr, Daddr                    netip.Addr
	Sport, Dport                    uint16
	Reason                          uint32
	SrcPod                          string `json:"src_pod"`
	DstPod                          string `json:"dst_pod"`
	SrcWorkload                     string `json:"src_workload"`
	DstWorkload                     string `json:"dst_workload"`
	SrcName                         string `json:"src_name"`
	DstName                         string `json:"dst_name"`
	Service                         string
	FragmentOffset                  uint32     `json:"fragment_offset"`
	TCPFlags                        string     `json:"tcp_flags"`
	RealKind                        string     `json:"real_kind"`
	RealAddr                        netip.Addr `json:"real_addr"`
	RealPort                        uint16     `json:"real_port"`
	Lost                            *uint64
	logDetails
}

// logDetails are the fields of a line that its flow and its verdict do not depend on.
type logDetails struct {
	Node, Where, Passage, Interface string
	Epoch, Length, Mtu, Digest      uint32
	Count, Visit                    uint64
	LastTime                        time.Time  `json:"last_time"`
	RuleName                        string     `json:"rule_name"`
	RuleText                        string     `json:"rule_text"`
	DNSName                         string     `json:"dns_name"`
	DNSType                         string     `json:"dns_type"`
	PeerUnknown                     bool       `json:"peer_unknown"`
	KernelReason                    string     `json:"kernel_reason"`
	KernelFunction                  string     `json:"kernel_function"`
	HandshakeNs                     uint64     `json:"handshake_ns"`
	VpcID                           uint32     `json:"vpc_id"`
	EtherType                       uint32     `json:"ether_type"`
	IPID                            uint32     `json:"ip_id"`
	MoreFragments                   bool       `json:"more_fragments"`
	TCPSeq                          uint32     `json:"tcp_seq"`
	ICMPType                        uint32     `json:"icmp_type"`
	ICMPCode                        uint32     `json:"icmp_code"`
	QuotedProto                     string     `json:"quoted_proto"`
	QuotedSport                     uint32     `json:"quoted_sport"`
	QuotedDport                     uint32     `json:"quoted_dport"`
	QuotedDaddr                     netip.Addr `json:"quoted_daddr"`
	QuotedPod                       string     `json:"quoted_pod"`
	QuotedWorkload                  string     `json:"quoted_workload"`
	QuotedName                      string     `json:"quoted_name"`
	BackendPod                      string     `json:"backend_pod"`
	NatSaddr                        netip.Addr `json:"nat_saddr"`
	NatDaddr                        netip.Addr `json:"nat_daddr"`
	NatSport                        uint32     `json:"nat_sport"`
	NatDport                        uint32     `json:"nat_dport"`
}

func (l *logDetails) fill(e *nodev1.Event) {
	e.Epoch, e.Visit, e.VpcId, e.RuleText, e.PeerUnknown = l.Epoch, l.Visit, l.VpcID, l.RuleText, l.PeerUnknown
	e.RuleName, e.BackendPod = l.RuleName, l.BackendPod
	e.NatSaddr, e.NatDaddr, e.NatSport, e.NatDport = l.NatSaddr.AsSlice(), l.NatDaddr.AsSlice(), l.NatSport, l.NatDport
	e.Length, e.EtherType, e.IpId, e.MoreFragments = l.Length, l.EtherType, l.IPID, l.MoreFragments
	e.TcpSeq, e.IcmpType, e.IcmpCode, e.DnsName, e.DnsType = l.TCPSeq, l.ICMPType, l.ICMPCode, l.DNSName, l.DNSType
	e.KernelReason, e.KernelFunction, e.Interface = l.KernelReason, l.KernelFunction, l.Interface
	e.Where, e.Passage = named(l.Where, nodev1.Place_name, PlaceName), named(l.Passage, nodev1.Passage_name, PassageName)
	e.Count, e.Mtu, e.HandshakeNs, e.Digest = l.Count, l.Mtu, l.HandshakeNs, l.Digest
	if !l.LastTime.IsZero() {
		e.LastTime = l.LastTime.UnixNano()
	}
	if protocol, err := policy.ParseProtocol(l.QuotedProto); err == nil && protocol >= 0 && l.QuotedDaddr.IsValid() {
		e.QuotedProto, e.QuotedSport, e.QuotedDport, e.QuotedDaddr = uint32(protocol), l.QuotedSport, l.QuotedDport, l.QuotedDaddr.AsSlice()
		e.QuotedPod, e.QuotedWorkload, e.QuotedName = l.QuotedPod, l.QuotedWorkload, l.QuotedName
	}
	// A line spells out the EtherType only of what is not IPv4.
	if len(e.Saddr) == net.IPv4len {
		e.EtherType = EtherTypeIPv4
	} else if len(e.Saddr) == net.IPv6len {
		e.EtherType = EtherTypeIPv6
	}
}

// event returns the line's event, or nil if it is none.
func (l *logLine) event() *nodev1.Event {
	e := &nodev1.Event{
		Time: l.Time.UnixNano(), Reason: l.Reason, SrcPod: l.SrcPod, DstPod: l.DstPod,
		SrcWorkload: l.SrcWorkload, DstWorkload: l.DstWorkload, SrcName: l.SrcName, DstName: l.DstName, Service: l.Service,
		Saddr: l.Saddr.AsSlice(), Daddr: l.Daddr.AsSlice(), Sport: uint32(l.Sport), Dport: uint32(l.Dport),
		Policy: l.Policy, Rule: l.Rule, Note: l.Note, FragmentOffset: l.FragmentOffset,
		Hook:      named(l.Hook, nodev1.Hook_name, HookName),
		Verdict:   named(l.Verdict, nodev1.Verdict_name, VerdictName),
		Direction: named(l.Direction, nodev1.Direction_name, DirectionName),
		Cause:     named(l.Cause, nodev1.EventCause_name, CauseName),
		RealKind:  named(l.RealKind, nodev1.RealKind_name, RealKindName),
		RealAddr:  l.RealAddr.AsSlice(), RealPort: uint32(l.RealPort),
	}
	if l.Time.IsZero() || e.Hook == 0 || e.Verdict == 0 {
		return nil
	}
	if l.Saddr.IsValid() {
		protocol, err := policy.ParseProtocol(l.Proto)
		if err != nil || protocol < 0 {
			return nil
		}
		e.Proto = uint32(protocol)
	}
	for flag := range strings.SplitSeq(l.TCPFlags, ",") {
		if bit := slices.Index(tcpFlagNames[:], flag); bit >= 0 {
			e.TcpFlags |= 1 << bit
		}
	}
	l.fill(e)
	if l.Cause == "" {
		AddCauses(e)
	}
	return e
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
