package maptable

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
)

// Stream is the receiving end of DumpMap.
type Stream interface {
	Recv() (*nodev1.DumpMapResponse, error)
}

// Read receives a whole dump from the named node. It returns the stream's
// errors as they are.
func Read(node string, stream Stream) (*Table, error) {
	t := &Table{Node: node}
	complete := false
	for {
		part, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF) && complete:
			return t, nil
		case errors.Is(err, io.EOF):
			return nil, errors.New("the dump ended early")
		case err != nil:
			return nil, err
		}
		if err := t.add(part); err != nil {
			return nil, fmt.Errorf("malformed dump: %w", err)
		}
		if s := part.GetSummary(); s != nil {
			t.Total, t.Matched, t.Cut = int(s.GetTotal()), int(s.GetMatched()), s.GetCut()
			complete = true
		}
	}
}

func (t *Table) add(part *nodev1.DumpMapResponse) error {
	if t.Map == nil {
		h := part.GetHeader()
		if h.GetMap() == nil {
			return errors.New("no header")
		}
		t.Map, t.Epoch = h.GetMap(), h.GetEpoch()
		t.Time, t.Monotonic = time.Unix(0, h.GetTime()), time.Duration(h.GetMonotonicNs())
		t.Columns = append(Columns(t.Map), filter.Column{Name: NodeColumn, Kind: filter.Text})
	}
	t.texts = append(t.texts, part.GetTexts()...)
	for _, b := range part.GetAddresses() {
		addr, ok := netip.AddrFromSlice(b)
		if !ok && len(b) > 0 {
			return fmt.Errorf("an address of %d bytes", len(b))
		}
		t.addrs = append(t.addrs, addr)
	}

	cells, width := part.GetCells(), len(t.Columns)-1
	if len(cells) == 0 {
		return nil
	}
	if width == 0 || len(cells)%width != 0 {
		return fmt.Errorf("%d cells for %d columns", len(cells), width)
	}
	for column := range width {
		if err := t.checkIndexes(cells, column, width); err != nil {
			return err
		}
	}
	if rows := len(cells) / width; len(t.Rows)+rows > cap(t.Rows) {
		// append grows a large slice by only a quarter, and would copy it five times over.
		t.Rows = slices.Grow(t.Rows, len(t.Rows)+rows)
	}
	for row := range slices.Chunk(cells, width) {
		t.Rows = append(t.Rows, Row{Table: t, cells: row})
	}
	return nil
}

// checkIndexes lets Row.Value index without checks.
func (t *Table) checkIndexes(cells []uint64, column, width int) error {
	var limit uint64
	switch kind := t.Columns[column].Kind; {
	case kind.IsText():
		limit = uint64(len(t.texts))
	case kind == filter.Address:
		limit = uint64(len(t.addrs))
	case kind == filter.Prefix:
		limit = uint64(len(t.addrs)) << prefixBits
	default:
		return nil
	}
	for i := column; i < len(cells); i += width {
		if cells[i] >= limit {
			return fmt.Errorf("column %q refers to a value that was not sent", t.Columns[column].Name)
		}
	}
	return nil
}
