galaxy_info:
  author: The install-gpu-stack authors
  description: Installs the CUDA and cuDNN that fit each host, or takes them away
  license: MIT
  min_ansible_version: "2.15"
dependencies: []
