//go:build linux

package attach

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

const (
	// natPin and an id name a link of after_nat. It lies beside the maps,
	// so an agent of any version removes it with them.
	natPin = "after_nat_"
	// Destination NAT has priority -100. Two links cannot share a priority, so the
	// next agent takes another before it removes this one's.
	firstPriority, lastPriority = -99, -1
)

// natFamilies each need a link of their own.
var natFamilies = [...]link.NetfilterProtocolFamily{link.NetfilterProtoIPv4, link.NetfilterProtoIPv6}

// AttachAfterNAT makes netfilter run this agent's after_nat program, which judges a
// flow to a Service by its backend. It makes a link again if its pin has been removed.
func (h *Hooks) AttachAfterNAT() error {
	if h.dp.NATLimit != nil {
		return h.dp.NATLimit
	}
	for i, family := range natFamilies {
		if _, err := os.Stat(h.afterNAT[i]); err == nil {
			continue
		}
		pin, err := h.linkAfterNAT(family)
		if err != nil {
			return fmt.Errorf("attach after_nat to netfilter: %w", err)
		}
		h.afterNAT[i] = pin
	}
	return nil
}

// DetachEarlierNAT removes the after_nat programs of earlier agents. Call it once their
// other hooks are gone, since until then those may read another conntrack table.
func (h *Hooks) DetachEarlierNAT() error {
	if h.soleNAT {
		return nil
	}
	pins, err := filepath.Glob(filepath.Join(h.mapDir, natPin+"*"))
	for _, pin := range pins {
		if !slices.Contains(h.afterNAT[:], pin) {
			err = errors.Join(err, removeLink(pin))
		}
	}
	h.soleNAT = err == nil
	return err
}

func (h *Hooks) linkAfterNAT(family link.NetfilterProtocolFamily) (pin string, err error) {
	for priority := int32(firstPriority); ; priority++ {
		l, err := link.AttachNetfilter(link.NetfilterOptions{
			Program: h.dp.AfterNat, ProtocolFamily: family, Hook: link.NetfilterInetPreRouting, Priority: priority,
		})
		if errors.Is(err, unix.EBUSY) && priority < lastPriority {
			continue
		}
		if err != nil {
			return "", err
		}
		defer l.Close()
		info, err := l.Info()
		if err != nil {
			return "", err
		}
		pin = filepath.Join(h.mapDir, fmt.Sprint(natPin, info.ID))
		return pin, l.Pin(pin)
	}
}

// sharedFor is how long an answer of Shared is reused, since every sync asks for every Pod.
const sharedFor = time.Second

// Shared reports whether a point has a program or a filter that is not ours, which
// may forward packets without netfilter. One that cannot be read counts as shared.
func (h *Hooks) Shared(p Point) bool {
	if time.Since(h.sharedAt) > sharedFor {
		h.shared, h.sharedAt = map[Point]bool{}, time.Now()
	}
	shared, known := h.shared[p]
	if !known {
		ours := 0
		if a, ok := h.attached[p]; ok && !a.filter {
			ours = 1
		}
		filters, err := listFilters(p)
		line, lineErr := link.QueryPrograms(link.QueryOptions{Target: p.Ifindex, Attach: p.tcxSide()})
		// A kernel without TCX has no line.
		shared = err != nil || len(slices.DeleteFunc(filters, isOurs)) > 0 || lineErr == nil && len(line.Programs) > ours
		h.shared[p] = shared
	}
	return shared
}
