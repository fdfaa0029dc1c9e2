package maptable

import (
	"io"
	"net/netip"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
)

const (
	// prefixBits is the room for the length in a Prefix cell.
	prefixBits = 8
	// partCells and partText keep a part well below gRPC's limit of 4 MiB.
	partCells = 1 << 15
	partText  = 1 << 20
)

// Writer sends a dump in parts.
type Writer struct {
	send    func(*nodev1.DumpMapResponse) error
	columns []filter.Column
	part    *nodev1.DumpMapResponse
	// textBytes is the size of the part's texts.
	textBytes int
	texts     map[string]uint64
	addrs     map[netip.Addr]uint64
}

// NewWriter starts a dump. send may keep the parts that it gets.
func NewWriter(header *nodev1.DumpHeader, send func(*nodev1.DumpMapResponse) error) *Writer {
	return &Writer{
		send:    send,
		columns: Columns(header.GetMap()),
		part:    &nodev1.DumpMapResponse{Header: header},
		texts:   map[string]uint64{},
		addrs:   map[netip.Addr]uint64{},
	}
}

// numbered is a row that can give Value.Number alone, at a fraction of the cost.
type numbered interface {
	Number(column int) uint64
}

// Write adds a row that has the header's columns.
func (w *Writer) Write(row filter.Row) error {
	cells := w.part.Cells
	numbers, quick := row.(numbered)
	for i := range w.columns {
		var cell uint64
		switch kind := w.columns[i].Kind; {
		case kind.IsText():
			cell = w.text(row.Value(i).Text)
		case kind == filter.Address:
			cell = w.addr(row.Value(i).Addr)
		case kind == filter.Prefix:
			v := row.Value(i)
			cell = w.addr(v.Addr)<<prefixBits | v.Number&(1<<prefixBits-1)
		case quick:
			cell = numbers.Number(i)
		default:
			cell = row.Value(i).Number
		}
		cells = append(cells, cell)
	}
	w.part.Cells = cells
	if len(cells)+len(w.columns) <= partCells && w.textBytes < partText {
		return nil
	}
	full := w.part
	w.part, w.textBytes = &nodev1.DumpMapResponse{Cells: make([]uint64, 0, len(cells))}, 0
	return w.send(full)
}

// Close sends the last part.
func (w *Writer) Close(summary *nodev1.DumpSummary) error {
	w.part.Summary = summary
	return w.send(w.part)
}

func (w *Writer) text(s string) uint64 {
	i, ok := w.texts[s]
	if !ok {
		i = uint64(len(w.texts))
		w.texts[s] = i
		// Protobuf refuses a whole message for one string that is not UTF-8.
		w.part.Texts = append(w.part.Texts, strings.ToValidUTF8(s, "\uFFFD"))
		w.textBytes += len(s)
	}
	return i
}

func (w *Writer) addr(a netip.Addr) uint64 {
	i, ok := w.addrs[a]
	if !ok {
		i = uint64(len(w.addrs))
		w.addrs[a] = i
		w.part.Addresses = append(w.part.Addresses, a.AsSlice())
	}
	return i
}

// Parts is a Stream of parts that are already in memory.
type Parts []*nodev1.DumpMapResponse

// Send appends a part.
func (p *Parts) Send(part *nodev1.DumpMapResponse) error {
	*p = append(*p, part)
	return nil
}

// Recv removes the first part and returns it.
func (p *Parts) Recv() (*nodev1.DumpMapResponse, error) {
	if len(*p) == 0 {
		return nil, io.EOF
	}
	part := (*p)[0]
	*p = (*p)[1:]
	return part, nil
}
