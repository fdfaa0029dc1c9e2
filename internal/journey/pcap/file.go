package pcap

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/install/version"
)

// Create makes or empties a file that only its owner can read. A named pipe or a
// device is opened as it is.
func Create(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && info.Mode().IsRegular() {
		if err = f.Chmod(0o600); err == nil {
			err = f.Truncate(0)
		}
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// The sizes of pcapng's blocks, rounded up, less their text and data.
const (
	openingBlocks = 512 // the section's header, and both interfaces
	packetBlock   = 46
)

var errFull = errors.New("the file is full")

// file writes pcapng up to a size.
type file struct {
	out  io.Closer
	ng   *pcapgo.NgWriter
	room int64
	// raw is the interface of packets without an Ethernet header. It is zero until the
	// first, since tcpdump reads no further than a second link type.
	raw int
}

func newFile(out io.WriteCloser, title string, size int64) (*file, error) {
	ng, err := pcapgo.NewNgWriterInterface(out, pcapgo.NgInterface{Name: "juneau", LinkType: layers.LinkTypeEthernet},
		pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "juneau-top " + version.String(), Comment: title}})
	if err == nil {
		err = ng.Flush()
	}
	if err != nil {
		return nil, errors.Join(err, out.Close())
	}
	return &file{out: out, ng: ng, room: size - openingBlocks - int64(len(title))}, nil
}

// write adds a packet, or returns errFull.
func (f *file) write(at time.Time, p *nodev1.Packet, comment string) (err error) {
	if f.room -= int64(packetBlock + len(p.GetData()) + len(comment)); f.room < 0 {
		return errFull
	}
	info := gopacket.CaptureInfo{Timestamp: at, CaptureLength: len(p.GetData()), Length: max(int(p.GetLength()), len(p.GetData()))}
	if !p.GetEthernet() {
		if f.raw == 0 {
			if f.raw, err = f.ng.AddInterface(pcapgo.NgInterface{Name: "juneau-ip", LinkType: layers.LinkTypeRaw}); err != nil {
				return err
			}
		}
		info.InterfaceIndex = f.raw
	}
	return f.ng.WritePacketWithOptions(info, p.GetData(), pcapgo.NgPacketOptions{Comments: []string{comment}})
}

func (f *file) close() error { return errors.Join(f.ng.Flush(), f.out.Close()) }
