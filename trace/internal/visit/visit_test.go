package visit

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"unsafe"
)

func TestVisitIsAsLargeAsTheManualSays(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/limits.md")
	if want := fmt.Sprintf("A visit takes %d bytes", unsafe.Sizeof(Visit{})); err != nil || !strings.Contains(string(page), want) {
		t.Errorf("the manual does not say %q: %v", want, err)
	}
}
