# Where the nodes pull the image from, for deploy, deploy/observe and deploy/uninstall alike.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - name: juneau
    newName: registry.example/juneau
    newTag: devel
