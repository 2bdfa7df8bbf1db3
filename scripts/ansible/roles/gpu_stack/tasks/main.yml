- name: Check the state
  ansible.builtin.assert:
    that: gpu_stack_state in _gpu_stack_actions
    fail_msg: gpu_stack_state must be present or absent.
    quiet: true

- name: Refuse versions that YAML has read as decimals
  ansible.builtin.assert:
    that: lookup('ansible.builtin.vars', item) is not float
    fail_msg: "{{ item }} was read as a decimal number, so 9.10 would mean 9.1. Put the version in quotes."
    quiet: true
  loop: [gpu_stack_cuda, gpu_stack_cudnn, gpu_stack_driver]

- name: Run install-gpu-stack
  ansible.builtin.command:
    argv:
      - "{{ gpu_stack_command }}"
      - "{{ _gpu_stack_actions[gpu_stack_state]['check' if ansible_check_mode else 'real'] }}"
      - --yes
      - --json
      - --quiet
  environment: "{{ _gpu_stack_options }}"
  # In check mode the command above only reads.
  check_mode: false
  register: _gpu_stack_run
  changed_when: >-
    _gpu_stack_run.rc == 0 and (_gpu_stack_run.stdout | from_json)[_gpu_stack_change_key] | bool
  vars:
    _gpu_stack_change_key: "{{ _gpu_stack_actions[gpu_stack_state]['check_key'] if ansible_check_mode else 'changed' }}"

- name: Keep the result as gpu_stack_result
  ansible.builtin.set_fact:
    gpu_stack_result: "{{ _gpu_stack_run.stdout | from_json }}"
