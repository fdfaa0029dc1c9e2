package lab

import (
	"strings"
	"testing"
)

func TestNameCannotLeadOutOfTheLabsFolder(t *testing.T) {
	for _, name := range []string{"", ".", "..", "../x", "a/b", "-f", "a\n", "a b", strings.Repeat("a", 64)} {
		if f, err := folderOf(name); err == nil {
			t.Errorf("%q names the folder %q", name, f)
		}
	}
}

func TestLongestNameLeavesRoomForItsSockets(t *testing.T) {
	f, err := folderOf(strings.Repeat("a", 63))
	if err != nil {
		t.Fatal(err)
	}
	if socket := f.socket(999_999); len(socket) > 107 {
		t.Errorf("%s is %d bytes long", socket, len(socket))
	}
}
