package remote

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/juneau-top/juneau-top/internal/kube"
)

// kubeconfigKey is the key of a Secret that has several.
const kubeconfigKey = "kubeconfig"

// link follows one remote cluster with one kubeconfig.
type link struct {
	kubeconfig []byte
	server     string
	client     *kube.Client
	pods       *feed[*corev1.Pod, pod]
	namespaces *feed[*corev1.Namespace, labelSet]
	// close ends the feeds, and waits for them.
	close func()
}

func dial(ctx context.Context, kubeconfig []byte, changed func()) (*link, error) {
	config, err := restConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	// Pages are asked for one at a time, which is limit enough.
	config.QPS = -1
	client, err := kube.NewClient(config)
	if err != nil {
		return nil, err
	}
	var group sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	l := &link{
		kubeconfig: kubeconfig, server: config.Host, client: client,
		pods:       &feed[*corev1.Pod, pod]{client: client, resource: kube.Pods, fields: kube.OwnsAddress, digest: digestPod, changed: changed},
		namespaces: &feed[*corev1.Namespace, labelSet]{client: client, resource: kube.Namespaces, digest: digestNamespace, changed: changed},
		close:      func() { cancel(); group.Wait() },
	}
	group.Go(func() { l.pods.run(ctx) })
	group.Go(func() { l.namespaces.run(ctx) })
	return l, nil
}

// probe asks the server for one Namespace. An open watch alone would hide a server that hangs, or a token that was revoked.
func (l *link) probe(ctx context.Context, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := l.client.List(ctx, kube.Namespaces, metav1.NamespaceAll, metav1.ListOptions{Limit: 1})
	return cause(err)
}

// kubeconfigIn returns the value of kubeconfigKey, or that of the Secret's only key.
func kubeconfigIn(secret *corev1.Secret) ([]byte, error) {
	for key, value := range secret.Data {
		if key == kubeconfigKey || len(secret.Data) == 1 {
			return value, nil
		}
	}
	return nil, fmt.Errorf("it has no key %q", kubeconfigKey)
}

// restConfig reads the current context of a kubeconfig. It refuses one that would have the
// controller run a program, or send one of its own files, such as its token, to the server.
// Its errors go into a status, so it passes on none of the library's, which quote the Secret.
func restConfig(kubeconfig []byte) (*rest.Config, error) {
	raw, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, errors.New("it holds no kubeconfig")
	}
	if clientcmdapi.MinifyConfig(raw) != nil {
		return nil, errors.New("its kubeconfig has no usable current-context: it must name a context whose cluster and user exist")
	}
	for _, user := range raw.AuthInfos {
		switch {
		case user.Exec != nil, user.AuthProvider != nil:
			return nil, errors.New("its kubeconfig has exec or auth-provider, and the controller runs no plugin: give a token or a client certificate")
		case user.TokenFile != "", user.ClientCertificate != "", user.ClientKey != "":
			return nil, errors.New("its kubeconfig names a file: give token, or client-certificate-data and client-key-data")
		}
	}
	for _, cluster := range raw.Clusters {
		switch {
		case cluster.CertificateAuthority != "":
			return nil, errors.New("its kubeconfig names a file: give certificate-authority-data")
		case strings.ContainsAny(cluster.Server, "@?"):
			return nil, errors.New("its kubeconfig's server has a user or a query, which the status would show: give credentials under users")
		}
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*raw, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, errors.New("its kubeconfig has no valid server, proxy-url or credentials: kubectl --kubeconfig tells which")
	}
	return config, nil
}
