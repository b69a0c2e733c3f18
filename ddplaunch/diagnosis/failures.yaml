# The known ways in which a distributed job dies. After a change, run scripts/troubleshooting.
#
# Order matters: of two failures that a log shows equally well, the earlier one here is the cause.
#
#   signs      patterns that prove the failure
#   hints      patterns that yield to any sign, and to an exception of the script's own
#   last_words patterns that count only at the very end of a log, or just before it fails: a frame
#              of a cut traceback, or a warning that other jobs survive
#   only_with  the signs also occur in healthy logs: they count only beside one of these failures,
#              or when the log ends on one, as that of a hung job does
#   not_with   the failure is only a side effect when one of these is in the log
#   echo       the rank only followed another's death
#   example    a line that must be explained as this failure; the manual shows it
#
# Patterns come one to a line, are searched within one line of the log, and keep to the syntax that
# RE2 and Python share. Log lines have prefixes and tear, so never anchor a pattern at the start.

# A line that matches one of these reports something that the job survived.
survived: |
  [A-Za-z]Warning:[ ]
  \b(?:[Rr]etrying|will retry|[Ss]kipping (?:this |the )?batch|attempting to recover)
  [Ff]alling back to
  NCCL INFO .*Connection closed
  keep-alive heartbeat .* RendezvousTimeoutError
  NET/IB.*The error is not fatal
  (?:WARNING|INFO[:\]]| - INFO).*\wError:[ ]
  \[W[0-9 :.]*\w+\.cpp:\d+\] (?:Warning: )?(?:\[c10d\] )?The client socket has failed

# Exceptions that only relay a failure, and so are never the script's own.
relays: |
  [Cc]hildFailedError|CalledProcessError|ProcessExitedException|ProcessRaisedException|\bException:\s*$
  torch\.distributed\.\S*(?:Error|Exception)|c10::\w*Error|nccl[A-Z]\w+Error
  RuntimeError:?\s*$
  Engine core initialization failed|WorkerProc initialization failed|Engine process failed to start
  EngineDeadError|RayActorError|ActorDiedError|Exception: process \d+ terminated with
  Error: Caught \w+ in (?:DataLoader worker|replica|pin memory)
  OSError: \[Errno 16\] .*\.nfs[0-9a-f]{8}

# Lines that prove a failure but say nothing of its cause.
deaths: |
  failed \(exitcode: -?\d+\)
  exitcode +: -?[1-9]
  Root Cause \(first observed failure\)
  exits with return code = -?[1-9]
  terminate called (?:after throwing|without an active)
  Fatal Python error:[ ]
  srun: error: .*Exited with exit code
  ended by SIG[A-Z]
  ChildFailedError|ProcessExitedException|returned non-zero exit status
  watchdog thread terminated with exception
  [Pp]rocess \d+ terminated with|Worker group failed
  error_handler: ?\{|"state": "FAILED"
  Aborted +\(core dumped\)
  \b(?:ba)?sh: \S+: Permission denied|\.sh: ?line \d+: \S+: Permission denied
  Child process with PID \d+ terminated with code|exited on signal \d+|died, exit code: -?[1-9]
  exited with non-zero status|ssh exited with exit code|Error executing job with overrides
  srun: error: \S+ tasks? [\d,-]+: [A-Z]|Exception raised from \w+ at[ ]
  RayActorError|ActorDiedError|RayTaskError|EngineDeadError|Error: .*Engine core initialization failed

# A log that ends among these lines was cut within a traceback.
frames: |
  File (?:"|“).*, line \d+, in\b
  frame #\d+: .* \+ 0x
  │ ❱ +\d+[ ]|\.py:\d+ in .*│

# What a node reports beside a failure, and the errors that it can account for. A full disk or
# another GPU's fault is not the cause of a ValueError.
evidence:
  'NVRM: ': (?i)cuda|nccl|cudnn|cublas|nvml|nvlink|\bGPU|watchdog|timed? ?out|SIGABRT|SIGSEGV|SIGBUS|exitcode
  'disk full: \d+ MB free': (?i)\b(?:OS|IO)Error|\bwrit(?:e|ing)|Writer|\bsav(?:e|ing)|space|quota|disk|unexpected pos|iostream
  '/dev/shm full: ': (?i)shm|shared memory|bus error|SIGBUS|space|DataLoader worker|</torch_|system ?error

sections:
  Hardware:
    - id: gpu-off-the-bus
      example: "NVRM: Xid (PCI:0000:3b:00): 79, pid=0, GPU has fallen off the bus."
      cause: A GPU has dropped off the PCIe bus.
      fix: Reboot the node, and have its power and cooling checked. Until then remove it from `nodes`, or name a replacement in `spares`.
      signs: |
        fallen off the bus
        Xid \([^)]*\): 79\b
        Unable to determine the device handle for GPU
        GPU is lost
        nvmlDeviceGetHandleBy\w+.* failed: Unknown Error
        GPU requires reset
    - id: gpu-memory-fault
      example: "RuntimeError: CUDA error: uncorrectable ECC error encountered"
      cause: A GPU's memory is faulty.
      fix: Find the GPU with `nvidia-smi -q -d ECC` and have it reset or replaced. Until then leave it out of `gpus` (CUDA_VISIBLE_DEVICES).
      signs: |
        uncorrectable ECC error|cudaErrorECCUncorrectable|CUDA_ERROR_ECC_UNCORRECTABLE
        Xid \([^)]*\): (?:48|64|94|95|140)\b
    - id: nvlink-fault
      example: "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution"
      cause: An NVLink between two GPUs has failed.
      fix: Check `nvidia-smi nvlink -e` and reboot the node. If it happens again, remove the node from `nodes` and report it.
      signs: |
        uncorrectable NVLink error
        Invalid access of peer GPU memory over nvlink
        Xid \([^)]*\): (?:74|14[4-9]|150)\b
        SXid \([^)]*\): \d+, Fatal
    - id: gpu-firmware-fault
      example: "NVRM: Xid (PCI:0000:1b:00): 119, pid=3120, Timeout waiting for RPC from GSP!"
      cause: A GPU or its firmware stopped responding.
      fix: Reboot the node and update its driver. If it happens again, remove the node from `nodes` and report it.
      signs: |
        Xid \([^)]*\): (?:61|62|109|119|120)\b
        HW Exception by GPU node|HSA_STATUS_ERROR_EXCEPTION

  Memory and disk:
    - id: host-out-of-memory
      example: "Out of memory: Killed process 4121 (python) total-vm:91234567kB"
      cause: The node, or its container, ran out of RAM.
      fix: Use fewer DataLoader workers, keep less data in memory, or load the model on fewer ranks at once. Or ask for more RAM.
      signs: |
        out-of-memory kill recorded by the cgroup
        [Oo]ut of memory: Kill(?:ed)? process
        oom[-_]kill event|invoked oom-killer|oom-kill:constraint|OOMKilled
        task \d+: Out Of Memory|Exceeded job memory limit|exceeded memory limit .*being killed
        DefaultCPUAllocator: (?:can't allocate|not enough) memory
        \[Errno 12\] Cannot allocate memory
        (?:^|[ .])_?(?:Array)?MemoryError(?::|\s*$)
        std::bad_alloc
        unable to mmap \d+ bytes.*Cannot allocate memory
        killed due to the node running low on memory|[Ww]orkers .*killed due to memory pressure
        Failed to (?:CUDA host alloc|malloc) \d+ bytes|paging file is too small
        (?:OSError|RuntimeError): .*Cannot allocate memory|Some of (?:your processes|the step tasks) (?:may )?have been (?:killed by the cgroup|OOM Killed)
    - id: shared-memory-full
      example: "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm)."
      cause: /dev/shm is too small or full. DataLoader workers and NCCL both need it.
      fix: Start the container with `--shm-size=16g` or `--ipc=host` (on Kubernetes, mount a memory emptyDir at /dev/shm), or use fewer DataLoader workers.
      signs: |
        /dev/shm full:[ ]
        insufficient shared memory|out of shared memory
        is killed by signal: Bus error
        unable to (?:write to|resize) file </torch_
        unable to allocate shared memory
        Error while creating shared memory segment
        failed to extend /dev/shm
        posix_fallocate failed
        failed to create shared memory file
        Call to posix_fallocate|/dev/shm.*No space left on device
        NCCL WARN .*(?:[Ss]hm\w*|shared memory).*No space left
      hints: |
        \(exitcode: -7\)|exitcode +: -7\b|return code = -7\b
        (?:ended by|with signal|died with <Signals\.) ?SIGBUS|Signal 7 \(SIGBUS\)
        Bus error(?: +\(core dumped\)|: nonexistent|\s*$)
        (?:exit ?code|with code|return ?code|exit status)(?: of)? ?[:=]? ?(?:-7|135)\b|exited on signal 7\b|Caught signal 7\b|Fatal Python error: Bus error
        0x\w+ ncclShm(?:Open|Setup|Allocate)
    - id: shared-memory-removed
      example: "NCCL WARN Error while attaching to shared memory segment /dev/shm/nccl-Xb3kQ1 (size 9637888)"
      cause: A shared memory file vanished, or the ranks of one node do not share /dev/shm.
      fix: If systemd removes it at log-out (RemoveIPC=yes), run `loginctl enable-linger`. Give containers on one host `--ipc=host`. NCCL_SHM_DISABLE=1 in `env` avoids it for NCCL.
      signs: |
        Error while attaching(?: to)? shared memory segment
        NCCL WARN Call to (?:shm_)?open failed ?: No such file
        (?:unable to open shared memory object|could not unlink the shared memory file).*No such file
        unlink shared memory \S+ failed, error: No such file
    - id: quota-exceeded
      example: "OSError: [Errno 122] Disk quota exceeded"
      cause: The user or project is over its quota of bytes or of files, though the disk may have room.
      fix: See which with `quota -s` (on Lustre, `lfs quota`). Keep fewer checkpoints, and move caches out of the home folder with HF_HOME and TRITON_CACHE_DIR in `env`.
      signs: |
        Disk quota exceeded
    - id: disk-full
      example: "OSError: [Errno 28] No space left on device"
      cause: A disk is full.
      fix: Free some space, keep fewer checkpoints, or point `workdir`, TMPDIR and HF_HOME at a larger disk.
      signs: |
        disk full: \d+ MB free
        No space left on device
        PytorchStreamWriter failed writing file
        unexpected pos \d+ vs \d+
        Not enough disk space|database or disk is full|\[Errno 27\] File too large
      hints: |
        basic_ios::clear: iostream error
    - id: gpu-out-of-memory
      example: "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
      cause: A GPU ran out of memory.
      fix: Look in `nvidia-smi` for an earlier run's leftovers, and for ranks that all use GPU 0. Otherwise lower the batch size, or use mixed precision, activation checkpointing or FSDP.
      signs: |
        (?:CUDA|HIP|XPU) out of memory
        (?:CUDA|HIP) (?:runtime )?error(?: \(2\))? ?: out of memory
        (?:Cuda|CUDA|HIP) failure (?:2 )?'out of memory'
        torch\.(?:cuda\.)?OutOfMemoryError:[ ]
        CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY
        Failed to CUDA calloc
        (?:NPU|MPS backend) out of memory|Triton Error \[CUDA\]: out of memory|Failed to CUDA malloc
        (?:CUDA|Cuda) [Ee]rror.* out of memory|OutOfMemoryError: (?:Allocation on device|CUDA)
        THCudaCheck FAIL .*: out of memory
      hints: |
        CU(?:BLAS|DNN)_STATUS_NOT_INITIALIZED|CUBLAS_STATUS_\w+ when calling .cublasCreate
        Unable to find a valid cuDNN algorithm
        Error: .*(?:GPU|[Dd]evice|cuda|CUDA).*(?:out of memory|\bOOM\b)
        \bOutOfMemoryError:[ ]|(?i:cuda out of memory)
    - id: cache-does-not-fit
      example: "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`."
      cause: The inference engine has too little GPU memory left for its KV cache.
      fix: Lower max_model_len, change gpu_memory_utilization, or use more GPUs. Look in `nvidia-smi` for other processes.
      signs: |
        No available memory for the cache blocks|larger than the (?:maximum number of tokens that can be stored in|available) KV cache
        Free memory on device .* is less than desired GPU memory|Not enough memory\. Please try to increase --mem-fraction
    - id: too-many-open-files
      example: "OSError: [Errno 24] Too many open files"
      cause: A process reached its limit of open files.
      fix: Run `ulimit -n 65536` before the job (in `activate`), or use fewer DataLoader workers.
      signs: |
        Too many open files
        received 0 items of ancdata
      hints: |
        raise RuntimeError\('received %d items of ancdata
        unable to open shared memory object \S+ in read-write mode\s*$
    - id: too-many-threads
      example: "RuntimeError: can't start new thread"
      cause: The node's limit of processes and threads was reached.
      fix: Lower OMP_NUM_THREADS in `env` and the number of DataLoader workers, or raise `ulimit -u` and the container's pids limit.
      signs: |
        can't start new thread
        (?:pthread_create|Thread creation) failed
        fork: (?:retry: )?Resource temporarily unavailable|ThreadPoolBuildError
      hints: |
        BlockingIOError: \[Errno 11\]

  GPUs and drivers:
    - id: no-such-gpu
      example: "RuntimeError: CUDA error: invalid device ordinal"
      cause: A rank asked for a GPU that its node does not have.
      fix: Choose the device by LOCAL_RANK, not RANK, and start no more workers than GPUs (`procs`, --nproc_per_node).
      signs: |
        invalid device ordinal
        device >= 0 && device < num_gpus
        AssertionError: Invalid device id
        Attempting to deserialize object on CUDA device \d+ but
        device_id \S+ is out of range
        You requested gpu: .* But your machine only has|CUDA_ERROR_INVALID_DEVICE\b
        Error: .*(?:number of required GPUs exceeds|larger than the number of available GPUs|local[ _]rank.* (?:is )?out of (?:bounds|range))
        Invalid device \d+ \(totalnDev|DeviceMesh only support homogeneous hardware|No slot '?\d+'? specified on host
        (?i:insufficient CUDA devices for DDP)|Invalid CUDA '(?:--)?device|Invalid device argument
      hints: |
        Error: .*(?:[Nn]ot enough|[Ii]nsufficient|more than the (?:number of )?available) (?:GPU|gpu|CUDA device)s?
      last_words: |
        _streams\[device(?:\.index)?\]|_get_stream\((?:target_)?device\)
        default_generators\[\w+\]|_cuda_setDevice\(|get_device_properties\(
    - id: duplicate-gpu
      example: "NCCL WARN Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000"
      cause: Two ranks use the same GPU.
      fix: Call torch.cuda.set_device(LOCAL_RANK) before the first collective, and start no more workers than GPUs (`procs`, --nproc_per_node).
      signs: |
        Duplicate GPU detected|both on CUDA device|Multiple Ranks are using the same GPU
    - id: gpu-busy
      example: "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"
      cause: The GPU is in exclusive mode and another process holds it.
      fix: Look in `nvidia-smi` for its owner, or pick free GPUs with `gpus`. Call torch.cuda.set_device(LOCAL_RANK) before any CUDA work.
      signs: |
        CUDA-capable device\S* (?:is/)?are busy or unavailable
        cudaErrorDevicesUnavailable|CUDA_ERROR_DEVICE_UNAVAILABLE|exclusive-thread device already in use
    - id: fabric-manager
      example: "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized"
      cause: NVIDIA's fabric manager is not running on a machine with NVSwitch.
      fix: Have the nvidia-fabricmanager service started, at the same version as the driver.
      signs: |
        system not yet initialized
    - id: driver-mismatch
      example: "NCCL WARN Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'"
      cause: The NVIDIA driver does not suit the CUDA version of torch or NCCL.
      fix: Install a torch built for the CUDA version that `nvidia-smi` shows, or update the driver. After a driver update, reboot.
      signs: |
        driver version is insufficient for CUDA runtime
        NVIDIA driver on your system is too old
        Driver/library version mismatch
        unsupported display driver / cuda driver combination
        forward compatibility was attempted on non supported
        PTX was compiled with an unsupported toolchain
        API call is not supported in the installed CUDA driver|CUDA_ERROR_UNSUPPORTED_PTX|Error: .*undefined symbol: nvml|Error: .*NVML_SUCCESS == 
    - id: unsupported-gpu
      example: "RuntimeError: CUDA error: no kernel image is available for execution on the device"
      cause: This build of torch, or of an extension, has no code for this GPU.
      fix: Install a build that covers the GPU's architecture (torch.cuda.get_arch_list() lists them).
      signs: |
        no kernel image is available
        (?:error: |failure \d* ?')invalid device function
        device kernel image is invalid|hipErrorNoBinaryForGpu|Unsupported gpu architecture|Error: .*invalid device function
    - id: gpu-too-old
      example: "ValueError: Your setup doesn't support bf16/gpu."
      cause: The script asks for bf16, TF32, FP8 or FlashAttention, which this GPU or build lacks.
      fix: Use fp16 or fp32 and the default attention, or run on Ampere or newer GPUs.
      signs: |
        Your setup doesn't support bf16|Bfloat16 is only supported on GPUs|Device does not support bfloat16
        Error: .*(?:FlashAttention only supports (?:Ampere|Turing)|--tf32 requires Ampere|bf16 mixed precision requires)
        Error: .*(?:Type bf16 is not supported|compute capability .* (?:is )?required|Expected is_sm\d+)|Feature '\.?bf16' requires
    - id: no-gpu
      example: "ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!"
      cause: torch sees no GPU on this node.
      fix: Check `nvidia-smi`, CUDA_VISIBLE_DEVICES and the container's `--gpus all`, and that `activate` selects a CUDA build of torch. On CPUs, use the gloo backend.
      signs: |
        no GPUs found|No (?:CUDA|HIP) GPUs are available|Found no NVIDIA driver
        no CUDA-capable device is detected
        Torch not compiled with CUDA enabled
        has no attribute '_cuda_setDevice'
        Error: (?:Cuda is not available|CUDA unknown error|CUDA driver initialization failed)
        Error: Unexpected error from cudaGetDeviceCount
        Failed to open libnvidia-ml\.so|nvmlInit\w*\(\) failed
        No supported gpu backend found|CUDAAccelerator.? can ?not run on your system|Unable to proceed, no GPU resources
        FSDP needs a non-CPU accelerator|FSDP does not support CPU only|Error: .*Failed to infer device type
        Attempting to deserialize object on a CUDA device but|Error: .*Cannot access accelerator device when none
      hints: |
        Error: .*(?:(?:CUDA|[Cc]uda|GPU)s? (?:is |are )?(?:not |un)available|[Nn]o (?:CUDA |available )?(?:GPU|gpu)s? (?:device )?(?:found|detected))
      last_words: |
        NVIDIA-SMI has failed because it couldn't communicate|Failed to initialize NVML: Unknown Error
    - id: nvls
      example: "transport/nvls.cc:157 NCCL WARN Cuda failure 1 'invalid argument'"
      cause: NCCL could not set up NVLink SHARP, which needs a healthy fabric manager.
      fix: Set NCCL_NVLS_ENABLE=0 in `env`, or have the fabric manager restarted.
      signs: |
        nvls\.cc:\d+.* NCCL WARN Cuda failure
        Failed to bind NVLink SHARP
        NCCL WARN .*(?:MNNVL.* is available but not (?:working|supported)|IMEX)
    - id: peer-to-peer
      example: "NCCL WARN Cuda failure 217 'peer access is not supported between these two devices'"
      cause: Two GPUs of one node cannot reach each other's memory.
      fix: Set NCCL_P2P_DISABLE=1 in `env`. For full speed, have PCIe ACS and the IOMMU switched off.
      signs: |
        peer access is not supported between these two devices
        peer mapping resources exhausted
        NCCL WARN failed to (?:open CUDA IPC handle|peer with device)
        series doesn't support faster communication broadband via P2P
        p2p\.cc:\d+.* NCCL WARN Cuda failure|NCCL WARN .*cudaIpc\w+ failed|hipIpc\w+ failed
      hints: |
        nvidia \S+ AMD-Vi: Event logged \[IO_PAGE_FAULT
    - id: gpu-topology
      example: "NCCL WARN Could not find real path of /sys/class/pci_bus/0001:00/../../0001:00:00.0"
      cause: NCCL could not work out how this machine's GPUs and adapters are wired, as happens in virtual machines and WSL.
      fix: Use a newer torch, give the container the real /sys, or set NCCL_TOPO_FILE in `env` to your provider's file.
      only_with: [nccl-system-error, nccl-internal-error]
      signs: |
        Could not find real path of /sys/class/pci_bus|Attribute \w+ of node \w+ not found
        Could not (?:open XML topology file|find a local path from rank)
        NCCL WARN .*(?:XML |too many (?:XML|nodes|Topo)|[Cc]ould not find (?:NET|NIC|node|gpu|any local path|CPU)|ring \d+ does not)
    - id: device-side-assert
      example: "RuntimeError: CUDA error: device-side assert triggered"
      cause: A GPU kernel got a bad value, usually a label or token id that is out of range.
      fix: Compare the largest label and token id with the model's sizes. CUDA_LAUNCH_BLOCKING=1 in `env` makes the traceback exact.
      signs: |
        device-side assert triggered
        thread: \[\d+,\d+,\d+\] Assertion .* failed
        Assertion .(?:srcIndex < srcSelectDimSize|t >= 0 && t < n_classes)
        cudaErrorAssert
    - id: illegal-memory-access
      example: "RuntimeError: CUDA error: an illegal memory access was encountered"
      cause: A GPU kernel crashed. This is usually a fault in a kernel, and sometimes in the GPU.
      fix: Find the operation with CUDA_LAUNCH_BLOCKING=1 in `env`. If it is always the same GPU, leave that one out of `gpus`.
      signs: |
        an illegal (?:memory access|instruction) was encountered
        CUDA error: (?:misaligned address|unspecified launch failure|the launch timed out)
        Memory access fault by GPU node|CUDA_ERROR_(?:ILLEGAL_ADDRESS|LAUNCH_FAILED)|cudaError(?:IllegalAddress|LaunchFailure)
        (?:failure \d* ?'|error: )(?:unspecified launch failure|misaligned address|invalid program counter|hardware stack error)
      hints: |
        Xid \([^)]*\): (?:13|31|43)\b
    - id: cuda-after-fork
      example: "RuntimeError: Cannot re-initialize CUDA in forked subprocess."
      cause: A forked process, such as a DataLoader worker, used CUDA.
      fix: Keep the dataset on the CPU, or start such processes with the spawn method.
      signs: |
        Cannot re-initialize CUDA in forked subprocess
        CUDA has been initialized before the .notebook_launcher|Lightning can't create new processes if CUDA is already
      hints: |
        CUDA error: initialization error
        (?:CUDA|cuda) runtime error.*: initialization error

  InfiniBand, RoCE and EFA:
    - id: memlock-limit
      example: "NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory"
      cause: NCCL could not pin memory for InfiniBand. Usually the memlock limit is too low.
      fix: "Have `ulimit -l` set to unlimited (Docker: `--ulimit memlock=-1`), or set `infiniband: off` (NCCL_IB_DISABLE=1)."
      signs: |
        ibv_(?:reg_(?:dmabuf_)?mr\w*|create_(?:cq|qp)) failed
        ibv_\w+(?:\(\))? failed.*Cannot allocate memory
    - id: infiniband-address
      example: "NCCL WARN Call to ibv_modify_qp failed with error Invalid argument"
      cause: Two InfiniBand or RoCE adapters could not connect. The GID index is wrong, or they are on different networks.
      fix: "Set NCCL_IB_GID_INDEX (see `show_gids`) and NCCL_IB_HCA in `env`, or set `infiniband: off` (NCCL_IB_DISABLE=1)."
      signs: |
        ibv_modify_qp failed
        NET/IB ?:.*(?:incompatible devices|link type .* is incompatible)
        NCCL WARN .*ibv_query_gid failed
    - id: infiniband-port-down
      example: "NCCL WARN NET/IB : mlx5_2:1 Got async event : port error"
      cause: An InfiniBand port went down.
      fix: Find it with `ibstat` and have its cable checked. Until then leave it out with NCCL_IB_HCA in `env`.
      only_with: [infiniband-transfer, collective-timeout, nccl-system-error, peer-died]
      signs: |
        NET/IB ?:.*async (?:\w+ )?event.*(?:port error|PORT_ERR|catastrophic)
    - id: infiniband-transfer
      example: "NCCL WARN NET/IB : Got completion from peer 10.0.0.6<41234> with error 12, opcode 0, len 0, vendor err 129"
      cause: An InfiniBand or RoCE transfer failed. At the start, the rails do not connect; later, a link or the peer went down.
      fix: "Check the peer that the line names, and test the pair with `ib_write_bw`. Set NCCL_IB_HCA and NCCL_IB_GID_INDEX in `env`, or `infiniband: off` (NCCL_IB_DISABLE=1)."
      hints: |
        NET/IB ?: Got (?:completion|CQE)
        IBV_WC_RETRY_EXC_ERR
        transport retry counter exceeded
        NET/IB ?:.*(?:Fatal error|The error is fatal)|communicator encountered a fatal error|ibv_post_(?:send|recv)\(\) failed|mlx5: .*got completion with error
    - id: infiniband-unusable
      example: "NCCL WARN Call to ibv_alloc_pd failed with error Operation not permitted"
      cause: NCCL could not use an InfiniBand or RoCE adapter.
      fix: "Give the container /dev/infiniband, choose working adapters with NCCL_IB_HCA in `env`, or set `infiniband: off` (NCCL_IB_DISABLE=1)."
      only_with: [nccl-system-error, nccl-internal-error]
      hints: |
        Call to ibv_\w+ failed
        NET/IB ?: Unable to open device
    - id: infiniband-missing
      example: "NCCL WARN Error: network IB not found."
      cause: NCCL was told to use a network that is not available on this node.
      fix: Remove NCCL_NET from `env`, or install the adapter's libraries and give the container /dev/infiniband.
      signs: |
        Error: network \S+.* not found
        Failed to initialize any NET plugin
    - id: efa
      example: "NCCL WARN NET/OFI Request 0x7f3a completed with error. RC: 5."
      cause: The libfabric plug-in (EFA or Slingshot) failed.
      fix: Check `fi_info` on each node. On AWS, the security group must allow all traffic to and from itself. NCCL_NET=Socket in `env` goes without it.
      only_with: [nccl-system-error, nccl-internal-error, nccl-error, collective-timeout, peer-died]
      signs: |
        NCCL WARN NET/OFI.*(?:completed with error|Unable to register memory|Couldn't open|fi_\w+ failed)

  Addresses and ports:
    - id: port-in-use
      example: "RuntimeError: The server socket has failed to listen on any local network address. (errno: 98 - Address already in use)"
      cause: The rendezvous port is taken, by an earlier run or by a second torchrun on the same node.
      fix: "End the earlier run or choose another --master_port; `rendezvous: {port: auto}` finds a free one. Under Slurm, start one torchrun a node (--ntasks-per-node=1)."
      signs: |
        Error: .*(?:[Aa]ddress already in use|EADDRINUSE)
        what\(\): .*[Aa]ddress already in use
        NCCL WARN .*bind failed ?: Address already in use
        Tried to launch distributed communication on port
        Exception: .*[Aa]ddress already in use|[Pp]ort \d+ is (?:already )?in use\. Please
      hints: |
        Error: .*Only one usage of each socket address
      last_words: |
        server socket has failed to (?:bind to|listen on) .*Address already in use|\[E.* server socket has failed to listen on any
    - id: address-not-local
      example: "RuntimeError: The server socket has failed to listen on any local network address. (errno: 99 - Cannot assign requested address)"
      cause: A rank tried to use an address that does not belong to its node, such as a public address behind NAT.
      fix: Give each node an address that `ip addr` shows there (`address`, --master_addr), and set `interface` (GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME).
      hints: |
        (?:RuntimeError|Dist\w*Error): .*(?:Cannot assign requested address|EADDRNOTAVAIL)
        NCCL WARN .*bind failed ?: Cannot assign requested address
    - id: port-privileged
      example: "RuntimeError: The server socket has failed to bind to [::]:22 (errno: 13 - Permission denied)."
      cause: Only root may listen on the rendezvous port. It is not the SSH port.
      fix: "Use a --master_port above 1023, or `rendezvous: {port: auto}`. The SSH port goes in `ssh_port`."
      signs: |
        (?:Error: .*server socket|server socket has failed to bind).*(?:[Pp]ermission denied|EACCES)
        RuntimeError: Permission denied\s*$
    - id: port-of-another-service
      example: "RuntimeError: Stop_waiting response is expected"
      cause: Something other than this job's store answered on the rendezvous port, such as sshd, a proxy or another torch release.
      fix: "Use a --master_port that nothing else uses or forwards, or `rendezvous: {port: auto}`, and the same torch on every node."
      signs: |
        (?i:stop_waiting response is expected)
        Ping failed, invalid value returned from server
    - id: no-such-interface
      example: "NCCL WARN Bootstrap : no socket interface found"
      cause: The network interface that was named does not exist on this node, or has no address.
      fix: "Set `interface: auto`, or name one from `ip addr` for each node. GLOO_SOCKET_IFNAME takes exact names only, not NCCL's prefixes or `^lo`."
      signs: |
        no socket interface found|No usable listening interface found
        NCCL WARN NET/Socket ?: no interface found
        Unable to find (?:address|interface) for
        ifa != nullptr|NCCL WARN .*(?:No interface found in the same subnet|no interface found)
    - id: address-family
      example: "RuntimeError: [enforce fail at pair.cc:207] ss1.ss_family == ss2.ss_family. 2 vs 10"
      cause: Some ranks use IPv4 and others IPv6.
      fix: Give the head's IPv4 address in place of a name or localhost, and set `interface` (GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME) on every node.
      signs: |
        ss_family ==
        is neither AF_INET\(2\) nor AF_INET6
      hints: |
        (?:Error|what\(\)): .*Address family not supported by protocol
    - id: loopback-address
      example: "RuntimeError: Gloo connectFullMesh failed with [pair.cc:144] connect [127.0.1.1]:4521: Connection refused"
      cause: A rank told the others to reach it at a loopback address, usually because /etc/hosts maps its name to 127.0.1.1.
      fix: Set `interface` (GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME) to the network that the nodes share.
      signs: |
        connect \[127\.0\.1\.1\]
        (?:Connection refused|[Cc]onnect).*remote=\[127\.0\.1\.1\]
        NCCL WARN .*[Cc]onnect to 127\.0\.1\.1
      hints: |
        connect \[(?:127\.0\.0\.1|::1)\]:\d+: Connection refused
        NCCL WARN .*[Cc]onnect to 127\.0\.0\.1<
    - id: wrong-interface
      example: "NCCL WARN socketStartConnect: Connect to 172.17.0.1<45311> failed : Software caused connection abort"
      cause: A rank was dialled at a Docker, virtual or link-local address, which other nodes cannot reach.
      fix: Set `interface` (NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME) to the network that the nodes share.
      signs: |
        [Cc]onnect(?: to| returned [^<]* to)? \[?(?:172\.1[78]\.0\.1[<\]]|192\.168\.122\.1[<\]]|169\.254\.|fe80:)
      hints: |
        NCCL WARN .*[Cc]onnect to 172\.17\.0\.\d+<
    - id: unknown-host-name
      example: "socket.gaierror: [Errno -2] Name or service not known"
      cause: A node's name does not resolve.
      fix: "Give the head's IP address as --master_addr, with `rendezvous: {backend: static}`. With c10d, pass --local_addr or add every node to /etc/hosts."
      signs: |
        RuntimeError: (?:Name or service not known|Temporary failure in name resolution|nodename nor servname)
        ValueError: host not found
        NCCL WARN .*error encountered when getting address info|ssh: Could not resolve hostname
      hints: |
        socket\.(?:gai|h)error:[ ]
    - id: unresolved-head
      example: "[W socket.cpp:601] [c10d] The IPv4 network addresses of (gpu1, 29500) cannot be retrieved (gai error: -2 - Name or service not known)."
      cause: The name of the head does not resolve on this node.
      fix: "Give the head's IP address as --master_addr, with `rendezvous: {backend: static}`. With c10d, pass --local_addr or add every node to /etc/hosts."
      only_with: [head-unreachable, rendezvous-timeout, store-lost, store-error]
      signs: |
        network addresses of .* cannot be retrieved \(gai error
    - id: launcher-ssh
      example: "pdsh@gpu1: gpu2: ssh exited with exit code 255"
      cause: A launcher such as DeepSpeed's or mpirun could not log in to a node.
      fix: Make `ssh NODE true` work from the first node without a prompt, and install pdsh. Or start the script with `ddplaunch up`, which needs neither.
      hints: |
        ssh exited with exit code 255|Host key verification failed|Permission denied \(publickey
        ssh: connect to host \S+ port \d+:[ ]|launcher '\w+' not installed|rcmd: socket: Permission denied
        Using hostfile at .* but host=.* was not reachable|ORTE was unable to reliably start|Command '\[?'?ssh.*returned non-zero
    - id: no-libuv
      example: "RuntimeError: use_libuv was requested but PyTorch was build without libuv support"
      cause: This build of torch lacks libuv, which its store uses by default.
      fix: Set USE_LIBUV=0 in `env`, or use a Linux build of torch.
      signs: |
        use_libuv was requested but

  Files and caches that ranks share:
    - id: compile-cache-race
      example: "FileNotFoundError: [Errno 2] No such file or directory: '/home/me/.triton/cache/9f2c/add_kernel.cubin'"
      cause: A file in Triton's or Inductor's cache vanished or was incomplete. Usually several ranks were compiling into the same folder.
      fix: Delete that cache, and point TRITON_CACHE_DIR and TORCHINDUCTOR_CACHE_DIR in `env` at each node's own disk. If it is there already, have the script add LOCAL_RANK to both paths.
      signs: |
        Error: \S*(?:\.triton|(?:triton|inductor)[_-]cache|torchinductor)\S*/\S+\.so: cannot open shared object file
      hints: |
        Error: \[Errno (?:2|16|17|26|39|116)\] .*(?:\.triton|(?:triton|inductor|compile)[_-]cache|torchinductor|/triton/cache)[^ /\\]*/
        Error: \S*(?:\.triton|(?:triton|inductor|compile)[_-]cache|torchinductor)\S*/\S+\.so: (?:file too short|invalid ELF header|cannot (?:stat|read))
    - id: extension-not-built
      example: "ImportError: /home/me/.cache/torch_extensions/py311_cu124/fused_adam/fused_adam.so: cannot open shared object file"
      cause: This rank left the build of an extension to another process, which failed or had not finished.
      fix: Look for a compiler's error in the other ranks' logs. Delete the folder, point TORCH_EXTENSIONS_DIR in `env` at each node's own disk, and build once in `setup`.
      not_with: [extension-build]
      signs: |
        Error: \S*torch_extensions/\S+\.so: (?:cannot open shared object file|file too short|invalid ELF header)
      hints: |
        Error: \[Errno (?:2|17|116)\] .*torch_extensions/
    - id: extension-lock-left
      example: "File \"torch/utils/file_baton.py\", line 50, in wait"
      cause: The rank was waiting for another process to build an extension. A build that was killed leaves its lock for ever.
      fix: If nothing is compiling, delete the file `lock` in the extension's folder, under TORCH_EXTENSIONS_DIR or ~/.cache/torch_extensions.
      only_with: [interrupted]
      hints: |
        file_baton\.py", line \d+,? in wait
    - id: download-cache-race
      example: "FileNotFoundError: [Errno 2] No such file or directory: '/home/me/.cache/huggingface/datasets/json/0.0.0/7be1.incomplete'"
      cause: A file in the Hugging Face cache vanished or was incomplete. Usually several ranks were filling the cache at once, or only another node's has it.
      fix: Download and prepare the data once beforehand (`setup`). Or point HF_HOME in `env` at each node's own disk, and let local rank 0 go first while the others wait at barrier().
      hints: |
        Error: \[Errno (?:2|17|39|116)\] .*/[^ \\]*(?:\.incomplete\b|\bcache-[0-9a-f]{8}\w*\.arrow)
        Error: \[Errno (?:2|17|39|116)\] .*huggingface/(?:datasets|hub|metrics|evaluate)/\S*(?:/tmp\w+'|\.lock'|\.arrow')
        AttributeError: module '(?:transformers|datasets)_modules\.\S+' has no attribute
    - id: rate-limited
      example: "huggingface_hub.errors.HfHubHTTPError: 429 Client Error: Too Many Requests for url: https://huggingface.co/api/models/gpt2"
      cause: A server refused a download because it got too many requests. Every rank asks for itself, and nodes often share one address.
      fix: Download once beforehand (`setup`, `data`), and load from that copy; for Hugging Face, set HF_HUB_OFFLINE=1 in `env`. A token (HF_TOKEN in `pass_env`) raises its limit.
      hints: |
        HfHubHTTPError: .*(?:\b429 |Too Many Requests|rate limit)
        \wError: .*\b429 (?:Client Error|Too Many Requests).*(?:huggingface\.co|hf\.co|hf-mirror|modelscope|github)
        HTTPError: HTTP Error (?:429|403: rate limit exceeded)
        \wError: .*(?:\(SlowDown\) when calling|Please reduce your request rate)
      last_words: |
        HTTP Error 429 thrown while requesting|Rate limited\. Waiting [\d.]+s before retry
    - id: locks-unsupported
      example: "OSError: [Errno 37] No locks available"
      cause: The file system does not offer locks, as with Lustre mounted without `flock`, or NFS without its lock service.
      fix: Keep caches on each node's own disk (HF_HOME in `env`), or have the file system mounted with locks. For HDF5, set HDF5_USE_FILE_LOCKING=FALSE.
      hints: |
        Error: .*(?:No locks available|does not appear to support flock)
        Error: .*(?:unable to lock file, errno = (?:37|38|524)|file locking disabled on this file system|flock.*Function not implemented)
      last_words: |
        \bfcntl\.(?:flock|lockf)\(.*LOCK_(?:EX|SH)\)
    - id: lock-held
      example: "filelock._error.Timeout: The file lock '/shared/cache/train.lock' could not be acquired."
      cause: Another process holds a file's lock. It may be another rank, or an earlier run on any node that shares the folder.
      fix: End earlier runs, and let one rank write the file while the others wait at barrier(). Or keep it on each node's own disk.
      hints: |
        Timeout: The file lock .* could not be acquired|Error: .*(?:unable to lock file|database is locked)
      last_words: |
        [Ss]till waiting to acquire lock on
    - id: stale-file-handle
      example: "OSError: [Errno 116] Stale file handle"
      cause: A file on a shared file system was replaced or removed, usually by a rank on another node, while this one was using it.
      fix: Keep caches on each node's own disk (TRITON_CACHE_DIR and HF_HOME in `env`), and write each shared file from one rank only. If nothing writes it, have the mount checked.
      hints: |
        \wError: .*Stale (?:NFS )?file handle
    - id: file-in-use
      example: "OSError: [Errno 16] Device or resource busy: '.nfs00000000a1b2c3d400000007'"
      cause: A file or folder could not be removed while in use. NFS keeps a deleted file as `.nfs…` until its last user closes it.
      fix: Point TMPDIR in `env` at each node's own disk, and remove shared folders from one rank, after barrier(). If multiprocessing's clean-up raised it, the job was not harmed.
      last_words: |
        OSError: \[Errno 16\] Device or resource busy: '
    - id: ranks-share-a-file
      example: "FileExistsError: [Errno 17] File exists: 'runs/exp1'"
      cause: A path is already there, is already gone, or is still being written. Usually several ranks make, rename or remove it at once.
      fix: Write and remove shared files on rank 0 only, then call barrier(). Make folders with exist_ok=True.
      hints: |
        FileExistsError:[ ]|OSError: \[Errno 39\] Directory not empty|Output directory .* already exists and is not empty
        FileNotFoundError: \[Errno 2\] .*(?:/tmp[.-]|'tmp[.-]|[._]te?mp)[^'/]*' -> '
    - id: file-on-another-node
      example: "FileNotFoundError: [Errno 2] No such file or directory: 'out/step-500/.metadata'"
      cause: This node lacks a file that one rank writes for all, such as part of a checkpoint. If the path is right, only another node has it, or a shared file system does not show it yet.
      fix: Name the checkpoints' folder in `checkpoints`, or write to a disk that the nodes share. There, call barrier() between writing and reading, and retry for a minute, since NFS remembers that a file was missing.
      hints: |
        Error: .*No such file.*(?:/\.metadata'|\.distcp'|_optim_states\.pt|checkpoint-\d+/trainer_state\.json)
        Error: .*No such file.*(?:_indexmap_\S+|-(?:document|sample|shuffle)_index|_(?:doc|sample|shuffle)_idx)\.npy
        Can't find a valid checkpoint at|assert len\(self\.ckpt_list\) > 0

  Environment and arguments:
    - id: local-rank-argument
      example: "train.py: error: unrecognized arguments: --local-rank=0"
      cause: The launcher and the script disagree about the local rank argument. torch 2 spells it --local-rank, and torchrun passes none.
      fix: "Read LOCAL_RANK from the environment and set `local_rank_arg: false`; or set `local_rank_arg: true` if the script needs --local_rank."
      signs: |
        (?:unrecognized arguments|arguments are required|not used by the HfArgumentParser|[Nn]o such option|Unknown command line flag).*local[-_]rank
        (?:Error|Exception): .*(?:[Oo]verride|[Uu]nknown|[Uu]nrecognized|[Ii]nvalid|[Nn]on-existent).*(?:'|--)local[-_]rank|(?:LexerNoViableAltException|Could not consume arg): --local.rank
      hints: |
        Device index must not be negative|Invalid device string: 'cuda:(?:-1|None)'
    - id: bad-arguments
      example: "train.py: error: unrecognized arguments: --epoch 3"
      cause: The script, or torchrun, rejected its command line.
      fix: Correct the arguments in `run`. torchrun's own flags go before the script's name, and the script's after it.
      signs: |
        : error: (?:unrecognized arguments|the following arguments are required|argument \S+: |ambiguous option)
        not used by the HfArgumentParser
        Unsupported nproc_per_node value|The port number of the rendezvous endpoint
        The hostname of the rendezvous endpoint|Port is absent in endpoint
        port must have value from 0 to 65535|Port could not be cast to integer
        : error: (?:one of the arguments|expected one|invalid choice)|Error: No such option|FATAL Flags parsing error
        is not in "MIN:MAX" format|(?:Endpoint|port) is missing in endpoint|env:// rendezvous: .*(?:port number|rank parameter|size parameter) missing
        (?:tcp|file):// rendezvous: .* missing|rendezvous backend '\w*' is not registered|Hostfile (?:contains a bad entry|is empty|is not formatted)
      hints: |
        usage: \S+ \[-h\]|in determine_local_world_size|hydra\.errors\.\w+Exception|ERROR: Could not consume arg|The function received no value for the required argument|\.py: error: \w
        Error initializing torch\.distributed using
    - id: no-launcher
      example: "ValueError: Error initializing torch.distributed using env:// rendezvous: environment variable RANK expected, but not set"
      cause: The script was started without the variables that torchrun sets.
      fix: Start it with `ddplaunch up` or torchrun, not with plain python.
      signs: |
        environment variable \w+ expected, but not set
        KeyError: '(?:[A-Z_]*RANK|[A-Z_]*WORLD_SIZE|MASTER_[A-Z]+)'
        `MASTER_ADDR` env was not set|LOCAL_RANK is not in the environment|KeyError: '(?:SLURM|OMPI)_\w+'
        is not compatible with an interactive environment|Error: .*(?:FSDP|fsdp).* only works in distributed
      hints: |
        Error: .*(?:(?:MASTER_ADDR|MASTER_PORT|LOCAL_RANK|WORLD_SIZE).*(?:not (?:set|found|defined)|must be set|missing)|(?:[Pp]lease|must be|should be) (?:use|launch|run|start)\w* .*(?:torchrun|torch\.distributed\.(?:launch|run)))
        Only DistributedDataParallel is supported|SyncBatchNorm is only supported within
    - id: backend-missing
      example: "RuntimeError: Distributed package doesn't have NCCL built in"
      cause: This build of torch lacks the backend that the script asks for.
      fix: Make `activate` or `python` select a Linux CUDA build of torch, or use the gloo backend.
      signs: |
        Distributed package doesn't have \w+ built in
        module 'torch\.distributed' has no attribute 'init_process_group'
        unsupported gloo device
        No rendezvous handler for \w*://
        Error: (?:Invalid backend|Unknown c10d backend)
        Error: (?:Unknown backend|Requires distributed package)|No module named 'torch\._C\._distributed_c10d'|makeDeviceFor\w+\(\): unsupported
    - id: builds-differ
      example: "RuntimeError: [enforce fail at gloo/transport/tcp/address.cc:45] sizeof(impl_) == bytes.size(). 136 vs 68"
      cause: The nodes run different builds of torch, gloo or NCCL.
      fix: Install the same torch on every node, and select it with `activate` or `python`. `ddplaunch check` compares them.
      signs: |
        sizeof\(impl_\) == bytes\.size\(\)
        Mismatched NCCL version detected
        NCCL WARN .*NCCL version mismatch with remote peer
    - id: library-mismatch
      example: "ImportError: libtorch_cuda.so: undefined symbol: ncclCommRegister"
      cause: A shared library is missing, or was built for another torch, CUDA or NCCL.
      fix: Activate the environment in `activate`, check LD_LIBRARY_PATH in `env`, and rebuild extensions against this torch.
      signs: |
        (?:Error: |symbol lookup error).*undefined symbol
        (?:Error: |error while loading shared libraries).*cannot open shared object file
        version .(?:GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found
        cuDNN version incompatibility|CUDAMismatchException
        incompatible constructor arguments.*_distributed_c10d
        Error: .*(?:DLL load failed|numpy\.dtype size changed|Numpy is not available|multiarray failed to import|operator torchvision::\w+ does not exist)
        Error: .*(?:Couldn't load custom C\+\+ ops|CUDA Setup failed despite|compiled with different CUDA|detected CUDA version .* mismatches)
        Installed CUDA version .* does not match the version torch|Could not load library libcudnn|Unable to load any of \{libcudnn
        Error: mkl-service \+ Intel|OMP: Error #15|Intel (?:one)?MKL FATAL ERROR|CUDNN_STATUS_(?:SUBLIBRARY_)?VERSION_MISMATCH
    - id: extension-build
      example: "RuntimeError: Error building extension 'fused_adam'"
      cause: A C++ or CUDA extension failed to compile on this node.
      fix: Install ninja, a compiler and the CUDA toolkit that matches torch in `setup`, and set CUDA_HOME in `env`.
      signs: |
        Error building extension|Ninja is required to load|CUDA_HOME (?:does not exist|environment variable is not set)
        ninja: build stopped|Error: .*Unable to JIT load the|Failed to find C compiler|fatal error: \S+\.h: No such file
        Command '\['(?:ninja|\S*/(?:gcc|nvcc|cc)|which', 'c\+\+)'.*returned non-zero|No such file or directory: '\S*bin/nvcc'
      hints: |
        'DeepSpeedCPUAdam' object has no attribute 'ds_opt_adam'
    - id: conda-not-activated
      example: "CommandNotFoundError: Your shell has not been properly configured to use 'conda activate'."
      cause: The conda environment was not activated, so the job ran with another Python.
      fix: Name the environment in `activate`, and check that every node has it. In a script of your own, source conda's etc/profile.d/conda.sh first.
      only_with: [module-missing, command-missing, library-mismatch, no-gpu]
      signs: |
        not been properly configured to use 'conda activate'|Run 'conda init' before 'conda activate'
        Could not find conda environment|\bconda: (?:command )?not found
    - id: module-missing
      example: "ModuleNotFoundError: No module named 'transformers'"
      cause: A Python package is missing on this node, or is at the wrong version.
      fix: Select the right environment with `activate` or `python`, or install the package in `setup`. SSH does not activate conda or a venv by itself.
      signs: |
        python[\d.]*: No module named
        Error while finding module specification for
      hints: |
        ModuleNotFoundError: No module named|ImportError: (?:cannot import name|No module named)
        ImportError: .*(?:requires|[Pp]lease install|pip install|not installed|is required)|PackageNotFoundError:[ ]|DistributionNotFound:[ ]
        AttributeError: module '(?:torch|numpy|deepspeed|transformers|distutils)[\w.]*' has no attribute|does not recognize this architecture
        (?:Runtime|Value|Assertion|NotImplemented)Error: .*(?:requires (?:the )?\S+ (?:package|library|to be installed)|is not installed|pip install|[Pp]lease (?:install|upgrade)|need to install)
    - id: command-missing
      example: "bash: line 1: torchrun: command not found"
      cause: A command is not on this node's PATH. A shell started by SSH skips most of .bashrc.
      fix: Activate the environment in `activate`, or give the interpreter's full path as `python`.
      signs: |
        \b(?:torchrun|python[\d.]*|deepspeed|accelerate): (?:command )?not found
        execve\(\): \S+ No such file|exec: "?(?:torchrun|python\d?|deepspeed)"?: (?:executable file )?not found|(?:torchrun|deepspeed|accelerate): .*bad interpreter
        failed to create process\.|Fatal error in launcher: Unable to create process|.(?:torchrun|deepspeed|accelerate). is not recognized as
        (?:sh|env|nohup): .*\b(?:torchrun|python[\d.]*|deepspeed|accelerate)(?:'|’)?: No such file
      hints: |
        (?:mpirun|mpiexec|prterun) was unable to (?:launch|find) the specified
      last_words: |
        \S: command not found\s*$|\bsh: \d+: \S+ not found|: bad interpreter
    - id: file-missing
      example: "python: can't open file '/home/me/train.py': [Errno 2] No such file or directory"
      cause: A file is missing on this node.
      fix: Check the path and `workdir`. Every node needs its own copy of the code (`sync`) and of the data, unless they share a disk. What a rank writes is only on its own node.
      signs: |
        can't open file .*No such file|can't find '__main__' module
      hints: |
        FileNotFoundError: \[Errno 2\]
        FileNotFoundError:[ ]|Error: .*(?:does not appear to have a file named|no file named \S+ found|Can't load (?:tokenizer|the \w+) for)
        HFValidationError:[ ]|is not a local folder and is not a valid model|Error: .*Incorrect path_or_model_id
        Error: .*(?:[Nn]o such file or directory|[Nn]o (?:\w+ ){0,2}files? (?:was |were )?found|\b(?:[Ff]ile|[Pp]ath|[Dd]irectory|[Ff]older|[Cc]heckpoint)\b.* (?:does not|doesn.t|not) exist)
      last_words: |
        \bcd: .*(?:No such file or directory|can.t cd to)|sh: .*\.(?:sh|py): No such file or directory
    - id: permission-denied
      example: "PermissionError: [Errno 13] Permission denied: '/data/checkpoints'"
      cause: The job's user may not read, write or run a file on this node.
      fix: Check the path's owner and mode on every node, or choose another `workdir` or `user`.
      hints: |
        PermissionError: \[Errno 13\]|OSError: \[Errno 30\] Read-only file system
        PermissionError:[ ]
      last_words: |
        \S: Permission denied\s*$
    - id: cannot-save
      example: "RuntimeError: File out/checkpoint_0.pt cannot be opened."
      cause: torch.save could not create its file. On this node the folder is missing or read-only, or the disk is full.
      fix: Check the folder and its free space on every node, or save on rank 0 only.
      hints: |
        RuntimeError: File \S.* cannot be opened\.
    - id: file-system-fault
      example: "OSError: [Errno 5] Input/output error"
      cause: A disk failed, or a network file system lost its server.
      fix: Look in `dmesg -T` on this node, and check the mount. If many ranks overload it, copy the data to each node's own disk (`data`).
      hints: |
        Error: \[Errno \d+\] (?:Input/output error|Transport endpoint is not connected|Remote I/O error|Communication error on send|Cannot send after transport endpoint shutdown)
        write\(\): fd \d+ failed with Input/output error
    - id: download-failed
      example: "OSError: We couldn't connect to 'https://huggingface.co' to load this file"
      cause: This node could not download a model or data set. It has no internet access, or no token.
      fix: Download it beforehand (`setup`, `sync`), or forward the token and proxy variables with `pass_env`.
      hints: |
        Error: We couldn't connect to 'https?://|Error: There was a specific connection error when trying to load
        GatedRepoError: |LocalEntryNotFoundError: |You are trying to access a gated repo
        (?:requests\.exceptions|urllib3\.exceptions|urllib\.error|huggingface_hub\.[\w.]+)\.\w*(?:Error|Timeout):[ ]|ConnectionError: Couldn't reach
    - id: tracker-login
      example: "wandb.errors.UsageError: api_key not configured (no-tty)."
      cause: Weights & Biases is not logged in on this node, or cannot reach its server.
      fix: Forward WANDB_API_KEY with `pass_env`, or set WANDB_MODE=offline in `env`. Call wandb.init on rank 0 only.
      hints: |
        wandb\.[\w.]*(?:Usage|Comm|Authentication)Error:[ ]|api_key not configured
    - id: checkpoint-refused
      example: "_pickle.UnpicklingError: Weights only load failed."
      cause: Since torch 2.6, torch.load refuses a checkpoint that holds anything but tensors and plain data.
      fix: Allow its classes with torch.serialization.add_safe_globals, or pass weights_only=False if you trust the file.
      signs: |
        UnpicklingError: Weights only load failed
    - id: checkpoint-damaged
      example: "RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central directory"
      cause: A checkpoint is incomplete. It was read while being written, or its writer died.
      fix: Save on one rank to a temporary name, rename the file, and call barrier() before any rank loads it.
      signs: |
        PytorchStreamReader failed reading
      hints: |
        UnpicklingError: (?:invalid load key|pickle data was truncated)|EOFError: Ran out of input
        SafetensorError: Error while deserializing header
        RuntimeError: (?:unexpected EOF, expected \d+ more bytes|storage has wrong (?:byte )?size|Invalid magic number)|Unable to load weights from pytorch checkpoint

  The script:
    - id: process-group-missing
      example: "ValueError: Default process group has not been initialized, please make sure to call init_process_group."
      cause: The script used torch.distributed before init_process_group, or after destroying the group.
      fix: Call init_process_group on every rank before anything distributed.
      signs: |
        Default process group (?:has not been|is not) initialized
        distributed package is not available or has not been initialized
        Error: .*(?:parallel group is not initialized|DeepSpeed backend not set|is not initialized in the world group map|Invalid process group specified)
        You must initialize the accelerate state|Could not resolve the process group registered
      hints: |
        Error: .*(?:torch\.distributed|[Dd]istributed|[Pp]rocess group).* (?:not (?:been |yet )?initiali[sz]ed|(?:must|needs to|should) be initiali[sz]ed|to be initiali[sz]ed)
    - id: process-group-twice
      example: "ValueError: trying to initialize the default process group twice!"
      cause: init_process_group was called twice, often once by the script and once by a framework.
      fix: Guard the call with `if not torch.distributed.is_initialized()`.
      signs: |
        trying to initialize the default process group twice
        Error: .*(?:group is already initialized|group name has already been created|AcceleratorState has already been initialized)
    - id: unused-parameters
      example: "RuntimeError: Expected to have finished reduction in the prior iteration before starting a new one."
      cause: Some of the model's parameters got no gradient in the last step.
      fix: Freeze or remove them, or pass find_unused_parameters=True to DistributedDataParallel.
      signs: |
        Expected to have finished reduction in the prior iteration
        which did not receive grad for rank
        has parameters that were not used in producing the loss|Expected to have finished reduction|Encountered gradient which is undefined, but still allreduced
    - id: graph-not-static
      example: "RuntimeError: Your training graph has changed in this iteration, e.g., one parameter is unused in first iteration"
      cause: DDP was promised a static graph, but the steps differ.
      fix: Remove static_graph=True, or use the same parameters in every step. It does not work with no_sync() in the first step.
      signs: |
        Your training graph has changed in this iteration|expect_autograd_hooks_
    - id: parameter-ready-twice
      example: "RuntimeError: Expected to mark a variable ready only once."
      cause: A parameter got two gradients in one step, usually through re-entrant activation checkpointing.
      fix: Checkpoint with use_reentrant=False, or pass static_graph=True to DistributedDataParallel.
      signs: |
        Expected to mark a variable ready only once|has been marked as ready twice
        has already been reduced\.|Gradient computed twice for this partition
    - id: models-differ
      example: "RuntimeError: DDP expects same model across all ranks, but Rank 1 has 4 params, while rank 0 has inconsistent 2 params."
      cause: The ranks built different models.
      fix: Give every node the same code (`sync`), settings and package versions. If one rank reports 0 params, look for that rank's own error.
      signs: |
        DDP expects same model across all ranks
        appears not to match (?:sizes|strides) of the same param
        Model replicas must have an equal number of parameters
    - id: changed-in-place
      example: "RuntimeError: one of the variables needed for gradient computation has been modified by an inplace operation"
      cause: A tensor that backward needs was overwritten. DDP does that to BatchNorm's buffers when forward runs twice before one backward.
      fix: Pass broadcast_buffers=False to DistributedDataParallel, or use SyncBatchNorm. Otherwise find the operation with torch.autograd.set_detect_anomaly(True).
      signs: |
        needed for gradient computation has been modified by an inplace
        is a view and (?:is being|its base .* has been) modified inplace
    - id: spawned-without-guard
      example: "An attempt has been made to start a new process before the current process has finished its bootstrapping phase."
      cause: A child process imported the script and ran it again.
      fix: Put the script's work under `if __name__ == "__main__":`.
      signs: |
        An attempt has been made to start a new process before
    - id: cannot-pickle
      example: "AttributeError: Can't pickle local object 'main.<locals>.collate'"
      cause: An object could not be pickled for another process or a checkpoint.
      fix: Define functions and classes at the top of a module, and open files, locks and process groups inside the process that uses them. Save the state_dict, not the model.
      hints: |
        Error: (?:[Cc]an't|[Cc]annot) (?:pickle|get local object)|PicklingError:[ ]|Can't get attribute '\w+' on <module|refusing to serialize non-leaf tensor
    - id: wrapped-model
      example: "AttributeError: 'DistributedDataParallel' object has no attribute 'generate'"
      cause: The script mistakes the DDP wrapper for the model, or the model for the wrapper.
      fix: Use `model.module` for the model's own attributes, and save `model.module.state_dict()`.
      signs: |
        'DistributedDataParallel' object has no attribute
        (?:Unexpected|Missing) key\(s\) in state_dict: "(?:\w+\.)*module\.
        '(?:\w*DataParallel|DeepSpeedEngine)' object (?:has no attribute|is not (?:subscriptable|iterable))|Error: .* object has no attribute 'module'
    - id: wrong-number-of-ranks
      example: "AssertionError: Loading a checkpoint for MP=2 but world size is 1"
      cause: The number of ranks does not suit the script's batch size, parallel layout or checkpoint.
      fix: Change those settings or the number of ranks (`nodes` and `procs`; --nnodes and --nproc_per_node). If the world size shows as 1, the process group was not set up yet.
      signs: |
        Loading a checkpoint for MP=\d+ but world size
        train_batch_size is not equal to micro_batch_per_gpu
        Error: .*world[ _]size.* (?:is not|must be|should be) divisible
        Mesh should not be bigger than default world size
        group's world size should be less or equal
        Error: .*(?:world[ _]size|parallel[ _]size|num(?:ber of|_)[ _]?(?:attention[ _])?(?:heads|gpus|GPUs|processes|layers)|global[ _]batch[ _]size).* (?:not |be )(?:evenly )?(?:divisible|a multiple)
        Error: .*(?:divisible by|multiple of) (?:the )?(?:\w+[ _-]){0,3}(?:parallel|world[ _]size|GPU count|number of (?:GPUs|processes|devices))|AssertionError: \d+ is not divisible by \d+
        Error: .*(?:Invalid parallel dims|[Ww]orld[ _]size.* (?:is not equal to|does not match|must be equal))|checkpoint being loaded used a DP world size
        does not match the number of (?:tasks per node|nodes) configured|You set .--ntasks=\d+. in your SLURM|Check batch related parameters
      hints: |
        Error: .*(?:[Bb]atch[ _-]?size.*(?:divisible|multiple of|at least|smaller than|less than).*(?:GPU|gpu|world|process|device|worker|replica)|[Ww]orld[ _]size.*(?:!=|must|should|mismatch|match))
    - id: nothing-to-train
      example: "RuntimeError: DistributedDataParallel is not needed when a module doesn't have any parameter that requires a gradient."
      cause: DDP was given a model whose parameters are all frozen.
      fix: Wrap only the models that are trained.
      signs: |
        DistributedDataParallel is not needed when a module
        optimizer got an empty parameter list
    - id: loss-has-no-graph
      example: "RuntimeError: element 0 of tensors does not require grad and does not have a grad_fn"
      cause: The loss is not connected to any trainable parameter.
      fix: Look for frozen parameters, detach() and no_grad(). With activation checkpointing and frozen inputs, pass use_reentrant=False.
      hints: |
        does not require grad and does not have a grad_fn|No inf checks were recorded
    - id: backward-twice
      example: "RuntimeError: Trying to backward through the graph a second time"
      cause: backward ran twice through one graph, usually through a tensor kept from an earlier step.
      fix: Detach what you keep between steps, or add the losses and call backward once.
      hints: |
        Trying to backward through the graph a second time
    - id: recomputation-differs
      example: "torch.utils.checkpoint.CheckpointError: torch.utils.checkpoint: Recomputed values for the following tensors have different metadata"
      cause: Activation checkpointing ran a block again and got other tensors than the first time.
      fix: Turn off the KV cache (use_cache=False) and data-dependent branches in that block. With ZeRO-3, try use_reentrant=True.
      signs: |
        Recomputed values for the following tensors|A different number of tensors was saved during|trying to save more tensors during recomputation
    - id: loss-not-finite
      example: "Exception: Current loss scale already at minimum - cannot decrease scale anymore. Exiting run."
      cause: The loss or the gradients became NaN or infinite.
      fix: Use bf16 in place of fp16, lower the learning rate, clip the gradients, and check the batch that did it.
      hints: |
        Current loss scale already at minimum|Minimum loss scale reached|returned nan values in its|FloatingPointError:[ ]
        (?:Error|Exception): .*(?:found (?:NaN|Inf) in local|[Ll]oss (?:is|became) (?:[Nn]a[Nn]|inf)|is non-finite|probability tensor contains either|Unexpected result (?:nan|inf))|Loss is (?:nan|inf), stopping training
    - id: precisions-differ
      example: "ValueError: Attempting to unscale FP16 gradients."
      cause: Tensors of different precisions met, or an operation does not support the one that was chosen.
      fix: Keep trainable weights in fp32 and run forward under autocast, or cast the model and its inputs to one dtype. FSDP needs one dtype in each wrapped module.
      hints: |
        Attempting to unscale FP16|Must flatten tensors with uniform dtype|Cannot flatten integer dtype|FSDP expects uniform|requires uniform dtype
        [Ee]xpected (?:scalar type|dtype) (?:Half|Float|BFloat16) but (?:found|got)(?: dtype)? (?:Half|Float|BFloat16)|Found dtype (?:Half|Float|BFloat16) but expected (?:Half|Float|BFloat16)
        Error: .*(?:same (?:d|scalar )?type|should be the same).*(?:Half|BFloat16|float16)|Error: Input type .*(?:Half|BFloat16).* should be the same
        not implemented for '(?:Half|BFloat16)'|FlashAttention only supports? (?:fp16|bf16)|unsupported ScalarType BFloat16
        mat1 and mat2 (?:must|to) have the same dtype|Error: .*(?:(?:Half|BFloat16|float16)\b.* (?:but|and|!=|vs\.?) .*\b[Ff]loat(?:32)?\b|\b[Ff]loat(?:32)?\b.* (?:but|and|!=|vs\.?) .*(?:Half|BFloat16|float16))|are unsafe to autocast|cannot be converted to type at::Half without overflow
    - id: unsupported-collective
      example: "RuntimeError: Cannot use ReduceOp.AVG with Gloo"
      cause: The backend does not offer this collective, or not for this kind of tensor.
      fix: Use NCCL for GPU tensors and gloo for CPU tensors, and make each tensor contiguous.
      signs: |
        Cannot use ReduceOp\.\w+ with
        Error: (?:\w+(?:Gloo|NCCL|Nccl)|Backend \w+) does not support
        no support for _\w+ in Gloo|ProcessGroupGloo::\w+: (?:unsupported|invalid) (?:device|tensor)
        Tensors must be contiguous|data type is not supported for NCCL
        Error: .*(?:monitored_barrier is only implemented|is currently not supported with NCCL|Unsupported data type for NCCL|Unconvertible NCCL type|c10d::\w+.* is not currently implemented for)
    - id: bad-collective-call
      example: "ValueError: Argument ``gather_list`` must be specified on destination rank."
      cause: A collective was called with arguments that do not suit its group.
      fix: Give one tensor for each rank of the group, all of one dtype, and name only ranks that belong to it. src and dst are global ranks.
      signs: |
        Argument ..(?:gather|scatter)_list.. must|Error: .*(?:rank \d+ is not part of (?:the parent )?group|group rank is not part of the group|Invalid function argument)
        Tensor list input to scatter/gather must match|(?:output|input) tensor (?:size must be equal to|must be the same size as|must have the same type)
        Invalid usage of tensors with different dtypes|Split sizes doesn't match total dim|invalid (?:output )?tensor (?:list|size|type) at index|NCCL WARN .*invalid root \d+|Error: .*invalid root rank
        operands to scatter/gather must have the same|ProcessGroupGloo::\w+: (?:Incorrect|requires)
    - id: wrong-device
      example: "RuntimeError: Expected all tensors to be on the same device, but found at least two devices, cuda:1 and cuda:0!"
      cause: A tensor or the model is not on its rank's device.
      fix: Call torch.cuda.set_device(LOCAL_RANK) first, move the model and its inputs there, and load checkpoints with map_location. NCCL takes only GPU tensors.
      signs: |
        Expected all tensors to be on the same device
        Tensors must be CUDA and dense|No backend type associated with device type
        DistributedDataParallel(?: device_ids and output_device arguments only work|'s input module must be on)
        module must have its parameters and buffers on device
        to have the same device as tensor for argument|all tensors must be on devices\[0\]
        Input type \(torch\.\w+\) and weight type \(torch\.cuda|Input type \(torch\.cuda\S+ and weight type \(torch\.\w+\)|indices should be either on cpu or on the same device
        [Ii]nconsistent compute device and
        Error: .*(?:FSDP only supports single device|FSDP-managed module .*has parameters on|Must flatten tensors on the same device|The module has CPU parameters or buffers)
        SyncBatchNorm expected input tensor to be on|Tensor found on device \S+ but backend constrained|Error: .*(?:Expected all tensors to be on|is not on the expected device|Tensors of the same index must be on the same device)
        Pointer argument .* cannot be accessed from Triton|cannot pin 'torch\.cuda|Error: Expected a '\w+' device type for generator
        [Ee]xpected device cuda:\d.* but got device|must be on the current device|arguments are located on different GPUs|found at least two devices
        device_ids can only be None or contain
      hints: |
        Error: .*(?:(?:on|to|have) the same (?:\w+ )?(?:device|GPU)|different (?:\w+ )?devices|must be a CUDA tensor|must be (?:on|located on) (?:a |the )?(?:GPU|CUDA|cuda)|device mismatch)
        (?:Runtime|Value|Assertion)Error: .*(?:\bcuda:\d.*\b(?:cuda:\d|cpu\b)|\bcpu\b.*\bcuda:\d)|Expected object of (?:device type|backend) (?:cuda|CUDA|cpu|CPU) but got
        Error: .*(?:must be (?:a )?CUDA|not on the (?:same|current) (?:device|GPU)|[Ee]xpected .* to be (?:on|a) (?:cuda|CUDA|GPU))
        All tensors must be on devices\[0\]
    - id: sizes-differ
      example: "what():  [enforce fail at pair.cc:446] op.preamble.length <= op.nbytes. 4096 vs 40"
      cause: The ranks passed tensors of different sizes to a collective, or are in different collectives.
      fix: Make every rank call the same collectives in the same order with the same shapes. TORCH_DISTRIBUTED_DEBUG=DETAIL in `env` names the first mismatch.
      signs: |
        op\.preamble\.length <= op\.nbytes|Received data size doesn't match expected size
        [Mm]essage truncated ?: receiv
        Detected mismatch between collectives on ranks
        collective mismatch error
        Tried to allocate more than 1EB
        disagreement between rank\d+ and rank\d+
        Forward order differs across ranks
        Collective ALL\w+ .*(?:mismatch|desync)|Error: .*All shapes across devices must be valid
      hints: |
        all inputs must have the same number of elements|Input tensor at index \d+ has invalid shape|[Gg]ather got an input of invalid size|gradients are inconsistent between workers|Error: .*(?:differs?|different|inconsistent|mismatch\w*) (?:across|between|among) (?:the |all )?(?:ranks|workers|processes)
        is running collective: CollectiveFingerPrint.*but Rank|workers have fallen out of sync|Unable to unpickle data from other workers
        Collectives differ in the following aspects|is running (?:inconsistent )?collective: ?CollectiveFingerPrint
        workers got out of sync
    - id: world-size-differs
      example: "NCCL WARN Bootstrap Root : mismatch in rank count from procs 8 : 16"
      cause: The nodes disagree about the number of ranks, or two claim the same rank.
      fix: Give every node the same --nnodes and its own --node_rank, and do not set RANK or WORLD_SIZE yourself. ddplaunch works these out from `nodes`.
      signs: |
        mismatch in rank count|ranks has already checked in
        Invalid rank requested|rank < size\. \d+ vs
        mismatch in info from procs
        Cannot init process group where rank
        MPI world size \d+ does not match torch world size
        expected local-rank to be the same as rank
        more than one node have assigned same rank
        Error: Invalid rank \d+, rank should be in|Error: .*(?:rank|RANK) \(?\d+\)? .*(?:must be|should be) (?:less|smaller) than (?:the )?world
      last_words: |
        role_infos\[group_rank\]

  Sharding and frameworks:
    - id: device-map-with-ranks
      example: "ValueError: You can't train a model that has been loaded with `device_map='auto'` in any distributed mode."
      cause: The model was spread over the GPUs with device_map, which does not combine with one rank a GPU.
      fix: "Remove device_map, or give each rank its own GPU with device_map={'': LOCAL_RANK}."
      signs: |
        You can't train a model that has been loaded (?:with|in)|Zero-3 is not compatible with .(?:low_cpu_mem_usage|device_map)|Zero-3 is not compatible with passing
    - id: parameter-is-sharded
      example: "RuntimeError: 'weight' must be 2-D"
      cause: A parameter was used while FSDP or ZeRO-3 held only a shard of it, outside its own module's forward.
      fix: Call the wrapped model itself, not its parts or methods. Elsewhere gather first, with FSDP.summon_full_params or deepspeed.zero.GatheredParameters.
      hints: |
        'weight' must be 2-D|ZeroParamStatus\.(?:NOT_)?AVAILABLE, param|Error: \{'id': \d+, 'status': '|still have inflight params|Cannot partition a param in flight
        tensor has a non-zero number of elements, but its data is not allocated|setStorage: .* storage of size 0|size mismatch for .*torch\.Size\(\[0\]\)
        Cannot writeback when the \w+ shape changes|weight should have at least three dimensions
        size of tensor (?:a \(0\) must match|a \(\d+\) must match the size of tensor b \(0\))|size mismatch, got .*vec \(0\)
    - id: dtensor-mixed
      example: "RuntimeError: aten.mul.Tensor: got mixed torch.Tensor and DTensor"
      cause: An operation got a sharded DTensor together with a plain tensor, or one that it cannot shard.
      fix: Call the model through its forward, so that FSDP gathers the weights. Otherwise convert with full_tensor() or distribute_tensor().
      hints: |
        got mixed torch\.Tensor and DTensor|does not have a sharding strategy registered|Sharding propagation failed|DTensor does not support cross-mesh
    - id: fsdp-wrapping
      example: "Exception: Could not find the transformer layer class to wrap in the model."
      cause: FSDP cannot wrap or run the model the way it was set up.
      fix: Name a layer class that the model has in the wrap policy, wrap inner modules before the root, and run the root first. With frozen parameters, pass use_orig_params=True.
      hints: |
        Could not find the transformer layer class|Must flatten tensors with uniform .requires_grad|requires uniform .requires_grad|(?:FSDP|fully_shard) doesn't support scalar param
        Non-root FSDP instance's ._is_root|state has already been lazily initialized|expected to be in states \[|already managed by another FSDP|Error: .*(?:FSDP|fully_shard) (?:does not support|requires|expects|only supports)
        (?:Runtime|Value|Assertion|NotImplemented)Error: .*(?:FSDP|FullyShardedDataParallel|FlatParameter|flat_param|fully_shard|post-backward hook)
      last_words: |
        /fsdp/(?:_init_utils|_?flat_param|_wrap_utils|wrap)\.py
    - id: meta-tensor
      example: "NotImplementedError: Cannot copy out of meta tensor; no data!"
      cause: Weights were made on the meta device and never loaded.
      fix: Load every weight, or call to_empty() and initialise them. With FSDP, pass param_init_fn and sync_module_states=True.
      hints: |
        Cannot copy out of meta tensor|should be materialized from meta device|cannot be called on meta tensors|Error: .* is on the meta device
    - id: deepspeed-settings
      example: "ValueError: Please correct the following DeepSpeed config values that mismatch TrainingArguments values:"
      cause: DeepSpeed rejected its configuration, or a setting that the script combines with it.
      fix: Change the setting that the line names. With the Hugging Face Trainer, set shared values to "auto". Every node needs the configuration file.
      hints: |
        Please correct the following DeepSpeed config|validation errors? for DeepSpeed|ZeRORuntimeException:[ ]|Expected a string path to an existing deepspeed config
        Error: .*(?:DeepSpeed requires --deepspeed_config|Either train_batch_size or|no_sync context manager is incompatible|untested ZeRO Optimizer|in the (?:DeepSpeed )?config file and in the code)
        Error: .*(?:ZeRO|[Zz]ero[- ](?:[Ss]tage|\d)).*(?:not compatible|incompatible|not supported)|Error: When using DeepSpeed
        we were given deepspeed configs in the
        (?:Runtime|Value|Assertion|NotImplemented)Error: .*(?:\bDeep[Ss]peed\b|\bZeRO\b|[Zz]ero[ -][Ss]tage|ds_config)[^/]
        'Dummy(?:Optim|Scheduler)' object has no attribute
      last_words: |
        deepspeed/runtime/config\.py
    - id: megatron-settings
      example: "RuntimeError: Using sequence parallelism requires setting the environment variable CUDA_DEVICE_MAX_CONNECTIONS to 1"
      cause: Megatron's tensor or sequence parallelism needs a variable that is not set on this node.
      fix: Set CUDA_DEVICE_MAX_CONNECTIONS=1 in `env`.
      signs: |
        Error: .*requires setting the environment variable CUDA_DEVICE_MAX_CONNECTIONS
    - id: checkpoint-does-not-fit
      example: "RuntimeError: Error(s) in loading state_dict for ResNet:"
      cause: The checkpoint does not match this model or optimizer.
      fix: Build the model with the settings that saved it. A sharded checkpoint needs every rank's files, and often the same number of ranks.
      hints: |
        Error\(s\) in loading state_dict for|Missing key in checkpoint state_dict|Size mismatch between saved|loaded state dict (?:contains a parameter group|has a different number)
        Global shape mismatch for loaded
    - id: compile-failed
      example: "torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:"
      cause: torch.compile or Triton could not compile the model.
      fix: Run once without torch.compile. With DDP, try torch._dynamo.config.optimize_ddp=False, and keep TRITON_CACHE_DIR on each node's own disk.
      hints: |
        torch\._(?:dynamo|inductor)\.exc\.\w+:[ ]|BackendCompilerFailed:[ ]|triton\.[\w.]+\.(?:CompilationError|OutOfResources)|DDPOptimizer backend: Found a higher order op
    - id: graph-capture
      example: "RuntimeError: CUDA error: operation not permitted when stream is capturing"
      cause: Something synchronised or allocated while a CUDA graph was being captured.
      fix: Turn CUDA graphs off (in vLLM, --enforce-eager), or move that call out of the captured code.
      hints: |
        operation not permitted when stream is capturing|operation failed due to a previous error during capture
    - id: ray-cluster-too-small
      example: "ValueError: Current node has no GPU available."
      cause: Ray cannot place the workers. Its cluster has too few free GPUs, or knows this node by another address.
      fix: Compare `ray status` with the GPUs that the job asks for, and set VLLM_HOST_IP on each node to the address that Ray shows.
      hints: |
        Current node has no GPU available|Error: .*(?:Cannot provide a placement group|No available node types can fulfill|Total available GPUs .* is less than|Every node should have a unique IP)
    - id: rank-has-no-data
      example: "ValueError: num_samples should be a positive integer value, but got num_samples=0"
      cause: A rank has no data, or too little for a batch.
      fix: Check the data's path on every node. Give each rank at least one full batch, and pass drop_last=True if BatchNorm gets a single sample.
      hints: |
        num_samples should be a positive integer|Expected more than 1 value per channel when training|Dataloader. within local rank has zero length|Error: .*no samples (?:left )?to consume
    - id: sampler-conflict
      example: "ValueError: sampler option is mutually exclusive with shuffle"
      cause: The DataLoader's options do not combine with a distributed sampler.
      fix: Pass shuffle to the DistributedSampler only. An IterableDataset takes no sampler and must split itself by rank.
      hints: |
        sampler option is mutually exclusive|IterableDataset: expected unspecified|Sampler' object has no attribute 'set_epoch'

  Processes that were killed:
    - id: scheduler-cancelled
      example: "slurmstepd: error: *** JOB 4711 ON gpu1 CANCELLED AT 2024-05-01T10:00:00 DUE TO TIME LIMIT ***"
      cause: The scheduler ended the job, for its time limit, a pre-emption or a failed node.
      fix: Ask for more time, and save checkpoints so that the job can resume (`restart_args`).
      signs: |
        CANCELLED AT \S+ DUE TO
        PBS: job killed: walltime
        TERM_(?:RUNLIMIT|PREEMPT)|srun: error: Node failure on
    - id: scheduler-refused
      example: "srun: error: Unable to create step for job 4711: More processors requested than permitted"
      cause: Slurm could not start the job's tasks.
      fix: Ask srun for no more than the allocation has, with one torchrun a node. If a node is named, report it.
      hints: |
        (?:srun|sbatch): error: (?:Unable to (?:create step|allocate resources)|Task launch for \S+ failed|Batch job submission failed)
    - id: terminal-closed
      example: "torch.distributed.elastic.multiprocessing.api.SignalException: Process 4121 got signal: 1"
      cause: The terminal or SSH session closed. nohup does not protect torchrun.
      fix: Start the job with `ddplaunch up`, or run torchrun inside tmux or under setsid.
      signs: |
        got signal: 1\b|Received (?:1|Signals\.SIGHUP) death signal
        closing signal SIGHUP|ended by SIGHUP
      hints: |
        is killed by signal: Hangup|(?:^|\d )Hangup(?: {2}|\s*$)
    - id: killed
      example: "failed (exitcode: -9) local_rank: 0 (pid: 4121) of binary: /usr/bin/python"
      cause: A process was killed with SIGKILL, most often by the kernel because the node ran out of RAM.
      fix: Look for the kill in `dmesg -T`. If it is there, use fewer DataLoader workers, keep less data in memory, or ask for more RAM.
      signs: |
        failed \(exitcode: -9\)|ended by SIGKILL
        is killed by signal: ?[Kk]illed
        (?:with signal |died with <Signals\.)SIGKILL
      hints: |
        exitcode +: -9\b|Signal 9 \(SIGKILL\)|return code = -9\b
        \d+ Killed  |task \d+: Killed|^Killed\s*$
        (?:exit ?code|with code|return ?code|exit status)(?: of)? ?[:=]? ?(?:-9|137)\b|exited on signal 9\b|tasks [\d,-]+: Killed
        \] ?Killed\s*$
        ^Killed\S* .*\d+ ?/ ?\d+
    - id: illegal-instruction
      example: "ended by SIGILL"
      cause: Native code used an instruction that this CPU lacks.
      fix: Install builds of torch and its extensions that suit this node's CPU.
      signs: |
        (?:ended by |with signal |Signals\.|Signal 4 \()SIGILL|failed \(exitcode: -4\)
        Illegal instruction +\(core dumped\)
      hints: |
        (?:exit ?code|with code|return ?code|exit status)(?: of)? ?[:=]? ?(?:-4|132)\b|exited on signal 4\b|Fatal Python error: Illegal instruction

  Time-outs and vague errors:
    - id: head-started-twice
      example: "[W socket.cpp:426] [c10d] The server socket has failed to bind to [::]:29500 (errno: 98 - Address already in use)."
      cause: The rendezvous port was already taken when this torchrun started. Probably several torchruns were started on one node.
      fix: "Start one torchrun a node (under Slurm, --ntasks-per-node=1), and end earlier runs. `rendezvous: {port: auto}` finds a free port."
      only_with: [store-lost, rendezvous-timeout, rank-never-came, nccl-invalid-usage, nccl-error]
      hints: |
        server socket has failed to bind to .*Address already in use
    - id: path-blocked
      example: "NCCL WARN socketStartConnect: Connect to 10.0.0.6<48211> failed : No route to host"
      cause: One rank could not connect to another. A firewall or NAT blocks the random ports that ranks use, or they chose the wrong interface.
      fix: "Allow all TCP between the nodes and set `interface` (NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME), or set `network: ssh`."
      hints: |
        [Cc]onnect to \S*<\w+> (?:failed|returned .* exceeded)
        (?:socket(?:Start|Poll)Connect|WARN Call to connect).*(?:No route to host|timed out|unreachable|refused|exceeded)
        Net ?: Connect returned|NCCL WARN Net ?: Call to connect
        connect \[[^\]]+\]:\d+: |Connect timeout \[|[Tt]imed out connecting
        connectFullMesh failed.*(?:refused|[Tt]imed? ?out|No route|unreachable|no error)
        NCCL WARN .*(?:No route to host|Network is unreachable|Connection timed out|Software caused connection abort)|(?:gloo|pair\.cc).*(?:No route to host|Network is unreachable)
        Net ?: Call to recv from .*Connection refused
    - id: peer-refuses
      example: "NCCL INFO Call to connect returned Connection refused, retrying"
      cause: A rank keeps dialling another, which refuses. That one has died, or the address is on the wrong interface.
      fix: Read the other ranks' logs, and set `interface` (NCCL_SOCKET_IFNAME) to the network that the nodes share.
      only_with: [nccl-system-error]
      hints: |
        NCCL INFO .*[Cc]onnect.* returned .*, retrying
    - id: head-unreachable
      example: "torch.distributed.DistNetworkError: The client socket has timed out after 900s while trying to connect to (10.0.0.5, 29500)."
      cause: This node could not connect to the head's rendezvous port. The head is not running, its address is wrong, or a firewall blocks the port.
      fix: "Start the node of rank 0 too, give every node its IP address (`address`, --master_addr) and open the port. With c10d the head must recognise the endpoint as itself; `rendezvous: {backend: static}` avoids that."
      hints: |
        client socket has timed out
        client socket has failed to connect to any network address
        RuntimeError: (?:connect\(\) timed out|No route to host|Network is unreachable|Connection timed out|Connection refused)
        DistNetworkError: (?:Connection refused|No route to host|Network is unreachable)
        TCP client failed to connect/validate to host.* - timed out
        \[E[^\]]*\] \[c10d\] The client socket has failed to connect|TimeoutError: .*client socket|RuntimeError: .*Error connecting to|Etcd(?:Exception|ConnectionFailed)
        what\(\): +(?:Connection refused|No route to host|Network is unreachable|Connection timed out)
        could not establish connection with other processes
    - id: head-not-listening
      example: "[W socket.cpp:663] [c10d] The client socket has failed to connect to [gpu1]:29500 (errno: 111 - Connection refused)."
      cause: This node keeps dialling the head's rendezvous port, and nothing answers.
      fix: Start the node of rank 0 too, give every node its IP address (`address`, --master_addr) and open the port.
      only_with: [store-error]
      hints: |
        client socket has failed to connect to .*(?:Connection refused|No route to host|timed out|unreachable|Invalid argument|10049|1006[01])|server socket on \S+ is not yet listening
    - id: rendezvous-timeout
      example: "torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients. 1/2 clients joined."
      cause: Not every node or rank joined the job in time.
      fix: Read the log of the one that is missing. Every node needs the same --nnodes, head address and port, and its own --node_rank. `ddplaunch check` tests the path between them.
      hints: |
        \d+/\d+ clients joined
        RendezvousTimeoutError
        Timed out initializing process group in store based barrier
        Timed out waiting on barrier on
    - id: waiting-for-ranks
      example: "Waiting in store based barrier to initialize process group for rank: 0, key: store_based_barrier_key:1 (world_size=4, worker_count=2, timeout=0:30:00)"
      cause: The ranks that have started keep waiting for others.
      fix: Start every node with the same --nnodes, head address and port, and read the log of the one that is missing.
      only_with: [store-error]
      hints: |
        Waiting in store based barrier to initialize
    - id: collective-timeout
      example: "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=812, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600012 milliseconds before timing out."
      cause: Ranks waited in a collective for one that never came. It was slow, stuck, dead or on another branch of the code.
      fix: Find that rank with `ddplaunch stacks` or `hang_timeout`; it is the one that does not report this. Give every rank the same number of batches, and raise init_process_group's timeout for long work on one rank. If the very first collective hangs, check `interface`, and try NCCL_P2P_DISABLE=1 in `env` (PCIe ACS).
      hints: |
        [Cc]aught collective operation timeout|milliseconds before timing out
        Timed out waiting \d+ms for (?:recv|send) operation
        Read timeout \[|Application timeout caused pair closure
        failed to pass monitoredBarrier|timed out in monitoredBarrier
        Some NCCL operations have failed or timed out
        Timeout at NCCL work|[Ee]xception \(either an error or timeout\) detected by watchdog
        Error: (?:NCCL )?[Oo]peration timed out|NCCL timeout in
        Error: RPC call to \w+ timed out|Engine iteration timed out|RayChannelTimeoutError|Error: .*Watchdog timeout|Error: .*(?:barrier|gather) failed -- missing ranks
        Work WorkNCCL\(.* timed out in blocking wait|failure detected by watchdog at work sequence|To avoid data inconsistency, we are taking the entire process down
        dump signal due to a collective timeout
        Exception raised from checkTimeout|WorkNCCL::checkTimeout|WorkNCCL\(SeqNum=.* ran for \d
    - id: watchdog-stuck
      example: "ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress in monitoring enqueued collectives."
      cause: NCCL's watchdog thread could not run, because a CUDA call hung or another thread held the GIL.
      fix: See where the rank is with `ddplaunch stacks`. If that work is just slow, raise TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC in `env`.
      hints: |
        watchdog got stuck for|Heartbeat monitor timed out
    - id: rank-never-came
      example: "torch.distributed.DistStoreError: wait timeout after 600000ms, keys: /default_pg/0//cuda//0"
      cause: A rank waited at the store for another that never got there.
      fix: Read the log of rank 0 and of any rank that does not report this, or use `ddplaunch stacks`. Raise init_process_group's timeout if one rank prepares data first.
      not_with: [exit-barrier]
      hints: |
        wait timeout after \d+ms
        : (?:Socket Timeout|Wait timeout)
        waitForInput: .* timed out after \d+ms
        Error: .*(?:Timeout waiting for key|Timed out waiting for \S+ (?:key|rank)|store->get\(.*(?:[Tt]imeout|timed out))
        RuntimeError: Resource temporarily unavailable
    - id: stranger-on-port
      example: "NCCL WARN socketFinalizeAccept: wrong type 3 != 4"
      cause: Something that is not this job's NCCL connected to one of its ports, such as another NCCL release, a proxy or a port scanner.
      fix: Use the same torch on every node, set `interface` (NCCL_SOCKET_IFNAME), and keep proxies and scanners off the nodes' network.
      only_with: [nccl-system-error, nccl-internal-error, peer-died]
      hints: |
        NCCL WARN .*wrong (?:type \d+|magic \w+) !=
    - id: nccl-invalid-usage
      example: "ncclInvalidUsage: This usually reflects invalid usage of NCCL library."
      cause: NCCL refused a call. Most often two ranks use the same GPU.
      fix: Call torch.cuda.set_device(LOCAL_RANK) first, and start no more workers than GPUs (`procs`). NCCL_DEBUG=WARN in `env` prints the exact reason.
      hints: |
        ncclInvalidUsage|NCCL [Ee]rror.*invalid usage
        NCCL INFO (?:group|init|enqueue|transport)\.cc:\d+ -> 5\b
    - id: nccl-cuda-error
      example: "ncclUnhandledCudaError: Call to CUDA function failed."
      cause: A CUDA call failed inside NCCL. Often the GPU's memory is full, or the driver is too old.
      fix: Set NCCL_DEBUG=WARN in `env` to see which call, and look at `nvidia-smi`. In a container or WSL, try NCCL_CUMEM_HOST_ENABLE=0 and NCCL_P2P_DISABLE=1.
      hints: |
        ncclUnhandledCudaError|NCCL [Ee]rror.*unhandled cuda error
        Cuda failure (?:\d+ )?'
        NCCL INFO (?:group|init|enqueue|transport)\.cc:\d+ -> 1\b
        NCCL WARN .*(?:HIP failure|Cuda failure|CUDA failure|Failed to set CUDA device)|Test CUDA failure
        unhandled cuda error, NCCL
    - id: nccl-system-error
      example: "ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error."
      cause: A system call failed inside NCCL. Usually it chose the wrong interface, /dev/shm is too small, or another rank died.
      fix: Set NCCL_DEBUG=WARN in `env` to see which call. Check `interface` (NCCL_SOCKET_IFNAME), `infiniband` and the size of /dev/shm.
      hints: |
        ncclSystemError|NCCL [Ee]rror.*unhandled system error
        NCCL failure.*unhandled system error
        NCCL_ERROR_SYSTEM_ERROR|Error \d*: unhandled system error
        NCCL INFO (?:group|init|enqueue|transport)\.cc:\d+ -> 2\b
        NCCL WARN (?:Call to (?:bind|listen|accept|socket|setsockopt|getsockname|mmap|poll|recv|send|write|read)\w* failed|socket\w+: .*failed)|NCCL Error 2\b|ncclCommInitRank failed: unhandled system
        NCCL WARN .*(?:res=2, closing|retcode 2\b)|NCCL INFO (?:bootstrap|proxy)\.cc:\d+ -> 2\b
    - id: nccl-internal-error
      example: "ncclInternalError: Internal check failed."
      cause: One of NCCL's own checks failed. Often the nodes differ in their interfaces or NCCL versions.
      fix: Set NCCL_DEBUG=WARN in `env` to see which check. Use the same torch on every node, and set `interface` (NCCL_SOCKET_IFNAME).
      not_with: [peer-died]
      hints: |
        ncclInternalError|NCCL [Ee]rror.*internal error
        NCCL WARN .*Failed to execute operation \w+ from rank
        NCCL INFO (?:group|init|enqueue|transport)\.cc:\d+ -> 3\b
        internal error - please report this issue to the NCCL
    - id: arithmetic-fault
      example: "failed (exitcode: -8) local_rank: 0 (pid: 4121) of binary: /usr/bin/python"
      cause: Native code divided by zero (SIGFPE).
      fix: Set PYTHONFAULTHANDLER=1 in `env` to see where. If it is in a matrix product, update torch and cuBLAS.
      hints: |
        \(exitcode: -8\)|(?:ended by |with signal |Signal 8 \()SIGFPE|Floating point exception
        (?:exit ?code|with code|return ?code|exit status)(?: of)? ?[:=]? ?(?:-8|136)\b|exited on signal 8\b
    - id: cuda-library-error
      example: "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"
      cause: A cuDNN or cuBLAS call failed. The usual reasons are a full GPU, an earlier kernel's crash, or mixed CUDA libraries.
      fix: Set CUDA_LAUNCH_BLOCKING=1 in `env` to see the first error, try a smaller batch, and take other CUDA installs out of LD_LIBRARY_PATH.
      hints: |
        (?:Error|error|exception): .*CU(?:BLAS|DNN|SOLVER|SPARSE)_STATUS_[A-Z_]+
        cublas runtime error|unable to find an engine to execute this computation
    - id: segmentation-fault
      example: "failed (exitcode: -11) local_rank: 1 (pid: 4122) of binary: /usr/bin/python"
      cause: A process crashed in native code.
      fix: Set PYTHONFAULTHANDLER=1 in `env` to see where. Check that extensions and NCCL plug-ins were built for this torch and CUDA.
      hints: |
        \(exitcode: -11\)|exitcode +: -11\b|return code = -11\b
        (?:ended by |with signal |Signals\.|Signal 11 \()SIGSEGV
        Segmentation fault|Unexpected segmentation fault
        double free or corruption|free\(\): invalid (?:pointer|size|next size)|corrupted size vs\. prev_size
        exitcode *: 3221225477
        (?:exit ?code|with code|return ?code|exit status)(?: of)? ?[:=]? ?(?:-11|139)\b|exited on signal 11\b
        Caught signal 11\b|SIGSEGV received|Windows fatal exception: access violation|(?:code|status) 3221225477
        malloc\(\): (?:corrupted|invalid|unaligned|memory corruption)|corrupted double-linked list|munmap_chunk\(\): invalid|stack smashing detected
    - id: loader-worker-died
      example: "RuntimeError: DataLoader worker (pid(s) 4188) exited unexpectedly"
      cause: A DataLoader worker died, most often for lack of RAM or of /dev/shm.
      fix: Run once with num_workers=0 to see its error. Use fewer workers, or give the container more memory.
      hints: |
        DataLoader worker .*exited unexpectedly
        Pin memory thread exited unexpectedly|DataLoader worker \(pid \d+\) is killed by signal: Aborted|One of the subprocesses has abruptly died during map
    - id: loader-stalled
      example: "RuntimeError: DataLoader timed out after 60 seconds"
      cause: A DataLoader worker gave no batch in time.
      fix: See where it waits with num_workers=0 and `ddplaunch stacks`. Check the data's disk, or raise the loader's timeout.
      hints: |
        DataLoader timed out after
    - id: child-process-died
      example: "BrokenProcessPool: A process in the process pool was terminated abruptly while the future was running or pending."
      cause: A rank lost one of its own child processes, such as a DataLoader worker.
      fix: Look further up for that process's error, and in `dmesg -T` for an out-of-memory kill. Run once with num_workers=0.
      hints: |
        process pool was terminated abruptly
      last_words: |
        multiprocessing/(?:connection|resource_sharer)\.py
    - id: interrupted-while-joining
      example: "File \"torch/distributed/distributed_c10d.py\", line 222, in _store_based_barrier"
      cause: The job was still waiting for other nodes or ranks to join when it was stopped.
      fix: Start every node with the same --nnodes, head address and port, and its own --node_rank. `ddplaunch check` finds a blocked path between them.
      only_with: [interrupted]
      hints: |
        , in (?:_store_based_barrier|_(?:env|tcp)_rendezvous_handler|_create_c10d_store|next_rendezvous)\b
    - id: interrupted
      example: "torch.distributed.elastic.multiprocessing.api.SignalException: Process 4121 got signal: 2"
      cause: The job was interrupted with Ctrl-C.
      fix: If it had hung, `ddplaunch stacks` shows where each rank waits next time.
      hints: |
        got signal: 2\b|Received (?:2|Signals\.SIGINT) death signal|ended by SIGINT
        (?:^|[:\]] )KeyboardInterrupt\s*$
    - id: gpu-error
      example: "NVRM: Xid (PCI:0000:3b:00): 32, pid=4121, Channel ID 00000008"
      cause: The NVIDIA driver reported an error on a GPU.
      fix: Look the Xid number up in NVIDIA's catalogue (`dmesg -T` shows it). If it is always the same GPU, leave that one out of `gpus`.
      hints: |
        NVRM: Xid
        CUDA error: unknown error

  Echoes of another failure:
    - id: exit-barrier
      example: "Error waiting on exit barrier. Elapsed: 300.1 seconds"
      cause: This node's workers had ended, but another node's did not within five minutes. The work here may have succeeded.
      fix: Read the log of the node that was still running. If one rank works on after the others, end the script with barrier().
      echo: true
      hints: |
        Error waiting on exit barrier
    - id: peer-died
      example: "RuntimeError: [pair.cc:534] Connection closed by peer [10.0.0.6]:41234"
      cause: This is only an echo. Another rank died or left first, and this one lost its connection to it.
      fix: Read the log of the rank that failed first, at the address in this line if it has one (`ddplaunch logs --tail 30` shows the end of each). If that log just ends, look in its `dmesg -T`.
      echo: true
      hints: |
        Connection closed by (?:remote )?peer|Socket (?:unexpectedly )?closed \[
        (?:RuntimeError|Dist\w*Error|what\(\)|NCCL WARN|gloo|socketProgress|Call to (?:recv|send)).*Connection reset by peer
        (?:pair\.cc|NCCL WARN|socketProgress).*(?:Broken pipe|Read error)
        ncclRemoteError|remote process exit(?:ed|ing)
        NCCL communicator was aborted
        (?:Observed flight recorder|Received a) dump signal from|Received a global timeout from another rank
        NCCL INFO (?:group|init|enqueue|transport)\.cc:\d+ -> 6\b
        successfully reached monitoredBarrier, but received errors
        Socket recv failed while polling for opId
        DeadlockDetectedException|Received NCCL errors for communicators|Connection reset by peer.*(?:another|other) (?:rank|worker)|typically caused by a remote worker
        (?:gloo|pair\.cc).*(?:Socket closed|Socket unexpectedly closed)|NCCL WARN .*Connection closed
        NCCL INFO proxy\.cc:\d+ -> 6\b
    - id: store-lost
      example: "torch.distributed.elastic.rendezvous.api.RendezvousConnectionError: The connection to the C10d store has failed."
      cause: This is only an echo. The store on the head node is gone, or never started.
      fix: "Read the log of the head, node rank 0 (`ddplaunch logs --rank 0`). If the head was fine, check the network, and prefer `rendezvous: {backend: static}`, which survives a break."
      echo: true
      hints: |
        RendezvousConnectionError|RendezvousClosedError|RendezvousStateError
        Error: .*[Ff]ailed to recv, got 0 bytes|Connection was likely closed
        (?:RuntimeError|DistNetworkError|what\(\)): +Broken pipe
        got error: (?:Broken pipe|Connection reset)
        Failed to check the "should dump" flag on TCPStore
        (?:recv|send)(?:Value|Vector|Bytes|String)\w* failed on SocketImpl.*(?:Broken pipe|reset by peer|got 0 bytes)
        TCPStore server has shut down too early|Error: .*store->get\(.*got error
        has failed to shutdown the rendezvous|Exception raised from (?:recv|send)Bytes

  Errors that say little:
    - id: nccl-error
      example: "ncclInvalidArgument: Invalid value for an argument."
      cause: An NCCL call failed, and the log does not say why.
      fix: Set NCCL_DEBUG=WARN in `env` to see the reason, and remove the NCCL_ variables that you do not need.
      hints: |
        ncclInvalidArgument|NCCL [Ee]rror(?: in| \d+)?:[ ]|NCCL failure \S+:\d+
        ncclInProgress:|ncclUnknownError|NCCL WARN .*(?:Invalid config|[Ii]nvalid (?:NCCL_|reduction|type)|corrupted comm object|no algorithm/protocol available|Unrecognized (?:element )?token)
        (?:Error|what\(\)): .*ProcessGroupNCCL\.cpp|DistBackendError:[ ]\S|NCCL watchdog thread terminated
        (?:Runtime|Value|Assertion|NotImplemented)Error: .*\bNCCL (?:[Ee]rror|communicator|operation)
    - id: cuda-error
      example: "RuntimeError: CUDA error: invalid argument"
      cause: A CUDA call failed, and the log does not say why. The traceback may point past the real place.
      fix: Set CUDA_LAUNCH_BLOCKING=1 in `env` to see which call. Check for an empty or huge tensor, a rank on another's GPU, and a driver older than torch's CUDA.
      hints: |
        (?:Error|exception|what\(\)): +(?:(?:CUDA|cuda|HIP)(?: driver| runtime)? error|Triton Error \[CUDA\])|CUDA kernel errors might be asynchronously reported
      last_words: |
        THCudaCheck FAIL file=
    - id: mpi-error
      example: "*** An error occurred in MPI_Init_thread"
      cause: MPI could not start, or lost a rank. The script, or DeepSpeed when it finds no RANK, tried to use it.
      fix: Start the script with `ddplaunch up` or torchrun and the nccl or gloo backend, which need no MPI.
      hints: |
        An error occurred in MPI_\w+|It looks like (?:MPI_INIT|orte_init) failed|MPI_ABORT was invoked|Fatal error in P?MPI_\w+|ORTE has lost communication|not enough slots available in the system
    - id: gloo-error
      example: "RuntimeError: [enforce fail at gloo/transport/tcp/device.cc:281] rv != -1. -1"
      cause: gloo's network layer failed, and the log does not say why.
      fix: Set `interface` (GLOO_SOCKET_IFNAME) to the network that the nodes share, allow all TCP between them, and use the same torch on each.
      hints: |
        (?:Error|what\(\)): .*gloo/transport/|connectFullMesh failed
        gloo::(?:EnforceNotMet|IoException)
        Error: .*(?:third_party/gloo|ProcessGroupGloo|\bGloo\b)
      last_words: |
        = ProcessGroupGloo\(
    - id: store-error
      example: "torch.distributed.DistNetworkError: Unknown error"
      cause: A rank could not talk to the store on the head node, and the log does not say why.
      fix: Check the head's address and port (`address`, `rendezvous`; --master_addr, --master_port), and read the head's log. TORCH_CPP_LOG_LEVEL=INFO in `env` shows each attempt.
      hints: |
        Dist(?:Network|Store)Error:[ ]
        etcd\.EtcdKeyNotFound:[ ]
      last_words: |
        \bTCPStore\(|in _create_c10d_store|in _create_tcp_store|next\(rendezvous_iterator\)|\.next_rendezvous\(\)|\bstore\.(?:get|add|set|wait)\(
    - id: data-parallel
      example: "StopIteration: Caught StopIteration in replica 0 on device 0."
      cause: The model runs under nn.DataParallel, whose copies have no parameters() of their own.
      fix: Use DistributedDataParallel with one rank a GPU, or show each rank only its own GPU.
      signs: |
        Caught StopIteration in replica
    - id: ddp-error
      example: "RuntimeError: INTERNAL ASSERT FAILED at torch/csrc/distributed/c10d/reducer.cpp:1591"
      cause: DistributedDataParallel refused this model, or the way the script uses it.
      fix: Wrap the model once, after moving, freezing and converting it. Call the wrapper's forward once for each backward, and evaluate with `model.module`. TORCH_DISTRIBUTED_DEBUG=DETAIL in `env` prints more.
      hints: |
        (?:Runtime|Value|Assertion|NotImplemented)Error: .*(?:c10d/reducer\.cpp|\bDistributedDataParallel\b|\bDDP\b[^/]|Modules with uninitialized parameters)
    - id: collective-failed
      example: "RuntimeError: ProcessGroupWrapper: Monitored Barrier encountered error running collective: ALLREDUCE"
      cause: A collective failed, and the log does not say why.
      fix: Read the other ranks' logs for an earlier error. NCCL_DEBUG=WARN and TORCH_DISTRIBUTED_DEBUG=DETAIL in `env` print more. If it is the job's first collective, run `ddplaunch check`.
      hints: |
        Monitored Barrier encountered error running collective
      last_words: |
        dist\._(?:dist_)?broadcast_coalesced\(|dist\._verify_(?:params|model)_across|work = (?:default_pg|_default_pg|group)\.\w+\(|c10d::ProcessGroupNCCL::\w+\(.* \+ 0x
    - id: command-line-refused
      example: "failed (exitcode: 2) local_rank: 0 (pid: 4121) of binary: /usr/bin/python"
      cause: A rank ended with exit code 2, which Python uses for a command line that it rejects or a script that it cannot find.
      fix: Look further up for a line with `error:` or `can't open file`. With torch.distributed.launch it is usually --local-rank (`local_rank_arg`).
      hints: |
        \(exitcode: 2\)|exitcode +: 2\b|exits with return code = 2\b|--local.rank.* returned non-zero exit status 2\b
        CalledProcessError: Command .*python[\d.]*', '-u', .* returned non-zero exit status 2\b
    - id: aborted
      example: "failed (exitcode: -6) local_rank: 1 (pid: 4122) of binary: /usr/bin/python"
      cause: Native code aborted a process. In an NCCL job that is usually the watchdog, after a time-out or a CUDA error.
      fix: The reason is in that rank's own output, just before it ended (`ddplaunch logs --tail 30` shows the end of each rank's). If there is none, set PYTHONFAULTHANDLER=1 and NCCL_DEBUG=WARN in `env`.
      hints: |
        \(exitcode: -6\)|exitcode +: -6\b|return code = -6\b|Signal 6 \(SIGABRT\)|with signal SIGABRT
        (?:exit ?code|with code|return ?code|exit status)(?: of)? ?[:=]? ?(?:-6|134)\b|exited on signal 6\b|Signals\.SIGABRT|Fatal Python error: Aborted|tasks? [\d,-]+: Aborted
        Aborted +\(core dumped\)
    - id: terminated
      example: "Sending process 4122 closing signal SIGTERM"
      cause: This is only an echo. The process was told to stop, because another rank failed, or by a scheduler or another job's clean-up.
      fix: Look for the first error above this line and in the other nodes' logs (`ddplaunch logs`). If there is none, ask the scheduler why it ended the job.
      echo: true
      hints: |
        closing signal SIGTERM|got signal: 15\b|Received (?:15|Signals\.SIGTERM) death signal
        \(exitcode: -15\)|exitcode +: -15\b|Signal 15 \(SIGTERM\)
        (?:ended by |with signal |Signals\.)SIGTERM|is killed by signal: Terminated
        (?:exit ?code|with code|return ?code|exit status)(?: of)? ?[:=]? ?(?:-15|143)\b|exited on signal 15\b|(?:JOB|STEP) \S+ ON \S+ CANCELLED AT \S+ \*\*\*|tasks? [\d,-]+: Terminated
        (?:^|\] ?|\d )Terminated(?: {2}|\s*$)
        Unable to shutdown process \d+ via|Terminating process \d+ via signal
    - id: launcher-summary
      example: "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:"
      cause: This is only an echo. The launcher says that a rank failed, but not why.
      fix: Look for that rank's own last words, further up or in its own log (`ddplaunch logs --tail 30` shows the end of each rank's). With plain torchrun, decorate main with torch.distributed.elastic's @record to see them here.
      echo: true
      hints: |
        [Cc]hildFailedError|failed \(exitcode: (?:[13-9]|\d\d+)\)|Root Cause \(first observed failure\)
        CalledProcessError: Command .*--local.rank.* returned non-zero
        process \d+ terminated with exit code|exits with return code = [1-9]
        exitcode +: (?:[13-9]|\d\d)|To enable traceback see|FAILED with no error file|sigkill_handler\] Killing subprocess|Killing subprocess \d+
        CalledProcessError: Command .*(?:python|torchrun|deepspeed|accelerate).* returned non-zero|srun: error: .*Exited with exit code|Child process with PID \d+ terminated with code
        Engine core initialization failed|WorkerProc initialization failed|Engine process failed to start|EngineDeadError|got fatal signal from worker processes
        died unexpectedly|A worker died or was killed|mpirun (?:detected|noticed) that
        CHILD PROCESS FAILED|FAILED \(exitcode \d|failed with exitcode \d|torchelastic\.worker\.status\.FAILED|Worker group FAILED|error_file: |\.py FAILED\s*$
        ProcessExitedException
        raise subprocess\.CalledProcessError\(returncode=(?:last_return_code|process\.returncode)
        WorkerProc failed to start|Error: failed to run torchrun|Pod: \S+ exited with code [1-9]
      last_words: |
        spawn\.ProcessRaisedException: *$
