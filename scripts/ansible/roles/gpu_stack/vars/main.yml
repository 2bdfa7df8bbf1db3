# Options travel as variables, which keeps a mirror's password out of the process list and of Ansible's results.
_gpu_stack_options:
  GPU_STACK_PREFIX: "{{ gpu_stack_prefix }}"
  GPU_STACK_ENV: "{{ gpu_stack_env }}"
  GPU_STACK_CUDA: "{{ gpu_stack_cuda | string }}"
  GPU_STACK_CUDNN: "{{ gpu_stack_cudnn | string }}"
  GPU_STACK_PROFILE: "{{ gpu_stack_profile }}"
  GPU_STACK_FOR: "{{ [gpu_stack_for] | flatten | join(',') }}"
  GPU_STACK_WITH: "{{ [gpu_stack_with] | flatten | join(',') }}"
  GPU_STACK_ONLY: "{{ [gpu_stack_only] | flatten | join(',') }}"
  GPU_STACK_REQUIRE_GPU: "{{ gpu_stack_require_gpu | bool | string }}"
  GPU_STACK_FROM: "{{ gpu_stack_bundle }}"
  GPU_STACK_LOCK: "{{ gpu_stack_lock }}"
  GPU_STACK_CACHE_DIR: "{{ gpu_stack_cache_dir }}"
  GPU_STACK_SOURCE: "{{ [gpu_stack_source] | flatten | join(',') }}"
  GPU_STACK_INDEX_URL: "{{ gpu_stack_index_url }}"
  GPU_STACK_CONDA_CHANNEL: "{{ gpu_stack_conda_channel }}"
  GPU_STACK_NVIDIA_URL: "{{ gpu_stack_nvidia_url }}"
  GPU_STACK_DRIVER: "{{ gpu_stack_driver | string }}"
  GPU_STACK_GPU: "{{ [gpu_stack_gpus] | flatten | join(',') }}"

_gpu_stack_actions:
  present: {real: install, check: plan, check_key: would_change}
  absent: {real: uninstall, check: history, check_key: installed}
