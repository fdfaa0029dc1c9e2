# Where the nodes pull the image from, for every installation and uninstall here.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - name: juneau
    newName: registry.example/juneau
    newTag: devel
