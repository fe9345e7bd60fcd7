# Ranks share a GPU, so each starts through this. The first on a node starts a private MPS daemon there. It stops when
# the last lets go of the lock on `ranks`, however that rank ends.
with_mps() {
  local folder=/tmp/shakedown-mps-$UID-$1
  shift
  if [[ -z $CUDA_MPS_PIPE_DIRECTORY && -n $(type -P nvidia-cuda-mps-control) ]]; then
    (umask 077 && mkdir -p "$folder")
    [[ -O $folder && ! -L $folder ]] || { echo "$folder is not ours, so MPS cannot use it" >&2 && exit 3; }
    export CUDA_MPS_PIPE_DIRECTORY=$folder CUDA_MPS_LOG_DIRECTORY=$folder
    exec {ranks}>"$folder/ranks" {start}>"$folder/start"
    flock --shared "$ranks" && flock "$start"
    if mkdir "$folder/started" 2>/dev/null; then
      setsid flock "$folder/ranks" bash -c "echo quit | nvidia-cuda-mps-control; rm -rf $folder" {ranks}>&- {start}>&- &
      setsid nvidia-cuda-mps-control -d {ranks}>&- {start}>&- </dev/null &>"$folder/daemon.log" || cat "$folder/daemon.log" >&2
    fi
    exec {start}>&-
    # The daemon has applied this mask, and renumbered the GPUs.
    [[ ! -e $folder/control ]] || unset CUDA_VISIBLE_DEVICES
  fi
  exec "$@"
}
