package kube

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

func TestConfigNamesWhatIsMissing(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	empty := filepath.Join(t.TempDir(), "empty")
	if err := os.WriteFile(empty, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{"": "give --kubeconfig", empty: "no current context", empty + "-not": "empty-not"} {
		if _, err := Config(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Config(%q): got %v, want an error with %q", path, err, want)
		}
	}
}

func TestTimeoutIsAnUnansweredWatch(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
	}))
	defer server.Close()
	for _, dropped := range []bool{false, true} {
		config := &rest.Config{Host: server.URL}
		if dropped {
			config.Transport = timeouts{}
		}
		client, err := NewClient(config)
		if err != nil {
			t.Fatal(err)
		}
		w, err := client.For(Pods).Get().Resource(Pods.Name).MaxRetries(0).
			SpecificallyVersionedParams(&metav1.ListOptions{Watch: true}, metav1.ParameterCodec, metav1.SchemeGroupVersion).Watch(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if w.Stop(); Unanswered(w) != dropped {
			t.Errorf("Unanswered is %t, want %t", !dropped, dropped)
		}
	}
}

type timeouts struct{}

func (timeouts) RoundTrip(*http.Request) (*http.Response, error) { return nil, os.ErrDeadlineExceeded }
