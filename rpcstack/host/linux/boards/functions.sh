# What a gateway asks of a device. It is sent to a plain `sh`, followed by one call on each line.
# Beside the shell, it needs only env, grep, find, ls, mkdir, mv, chmod, rm, rmdir and sleep.
#
# $device stays the same for a device, and $connection is new each time. Every process that is
# started here has RPCSTACK_MARK=$device-$connection-ROLE in its environment. It also has the
# device's tag: $tag as its limit on file locks, which Linux passes on but does not enforce.
# Each call takes its own number first, and ends with `answer`.

exec 2>&1
home=$PWD
work=
kept=
has_stop=
newline='
'

# Android's shell has no printf of its own.
tell() {
  echo "$connection $1 more $2"
}

answer() {
  echo "$connection $1 done $2"
}

set_tag() {
  { ulimit -S -x "$tag" || ulimit -S -w "$tag"; } 2>/dev/null # dash has another letter.
}

# It runs the file as a script, whose lines call these two. Linux alone writes it, and `read` would
# take it a byte at a time, which is too slow for `chase`.
has_tag() {
  locks=
  command . "/proc/$1/limits" 2>/dev/null
  [ "$locks" = "$tag" ]
}
Limit() { :; }
Max() { [ "$2" != locks ] || locks=$3; }

# Sets $ours to the environ files of the processes that have the tag, or whose current folder is in
# a work folder that begins so. No other is read: a process that is stuck in a driver may hold the
# lock on its memory, and its environ then blocks for ever.
find_ours() {
  ours=
  # Only a link's text still names a folder that the server has removed.
  for word in $(
    [ -z "$tag" ] || grep -ls "^Max file locks  *$tag " /proc/[0-9]*/limits
    [ -z "$1" ] || ls -ldn /proc/[0-9]*/cwd 2>/dev/null | grep -F "/rpcstack-$1"
  ); do
    case $word in /proc/*/cwd | /proc/*/limits) file=${word%/*}/environ ;; *) continue ;; esac
    [ -e "${word%/*}/root" ] || continue # A zombie has none, and another user's cannot be seen.
    case $ours in *"$file"*) ;; *) ours="$ours $file" ;; esac
  done
}

# Sets $strays to those of $ours that have cleared their mark.
find_strays() {
  [ -d "$work" ] || return # A later connection has removed it, and they may be that one's.
  known=$(grep -ls "RPCSTACK_MARK=$device-" $ours /dev/null) # Android's grep has no -L.
  for file in $ours; do
    case $known in *"$file"*) ;; *) strays="$strays $file" ;; esac
  done
}

# Sets $found to the pids whose mark begins so, and $children to those of their children that show
# no mark. A process shows none once it has begun to exit, though it may then stick in a driver.
marked() {
  mark="RPCSTACK_MARK=$1" found=' ' children= strays=
  case $1 in
  *-hook | *-reboot) find_ours "" ;;
  *) find_ours "${1%-server}" && find_strays ;;
  esac
  [ -n "$tag" ] || ours='/proc/[0-9]*/environ'
  set -- -e '^State:.Z'
  for file in $(grep -ls "$mark" $ours /dev/null) $strays; do
    file=${file#/proc/}
    found="$found${file%/environ} "
    set -- "$@" -e "^PPid:.${file%/environ}\$"
  done
  for file in $(grep -ls "$@" /proc/[0-9]*/status); do
    file=${file#/proc/}
    pid=${file%/status}
    case $found in *" $pid "*) continue ;; esac
    is_alive "$pid" || continue
    if { [ -z "$tag" ] || has_tag "$pid"; } && grep -qs "$mark" "/proc/$pid"/task/*/environ; then
      found="$found$pid " # Only its main thread has ended.
    else
      case $found in *" $parent "*) children="$children $pid" ;; esac
    fi
  done
}

# Sets $state, $parent and $born from a folder of /proc. A process's name may hold any character.
read_stat() {
  stat=
  { while read -r line; do stat=$line; done <"$1/stat"; } 2>/dev/null
  set -- ${stat##*) }
  state=$1 parent=$2 born=${20}
  [ -n "$born" ]
}

# A process that shows as a zombie may still have a thread that is stuck in a driver.
is_alive() {
  read_stat "/proc/$1" && [ "$state" != Z ] && return
  for task in "/proc/$1"/task/*; do
    read_stat "$task" && [ "$state" != Z ] && read_stat "/proc/$1" && return
  done
  return 1
}

read_last_pid() {
  { read -r _ _ _ _ last_pid </proc/loadavg; } 2>/dev/null || last_pid=0
}

# PASSES COMMAND...: runs it with the pid of each tagged process that is born after $last_pid, until
# no more are born. A daemon that keeps forking to a new pid is gone before a program could look at
# it, but pids are given in order, and this starts no program.
chase() {
  [ -n "$tag" ] || return
  passes=$1
  shift
  while pid=$last_pid && read_last_pid && [ "$pid" != "$last_pid" ] && [ "$passes" -gt 0 ]; do
    passes=$((passes - 1))
    [ "$pid" -lt "$last_pid" ] && [ "$pid" -gt $((last_pid - 20)) ] || pid=$((last_pid - 20))
    while [ "$pid" -lt "$last_pid" ]; do
      pid=$((pid + 1))
      [ -e "/proc/$pid/root" ] && has_tag "$pid" && "$@" "$pid"
    done
  done 2>/dev/null
}

# NUMBER TEMP_DIR...: the last is taken if none of them exists.
greet() {
  number=$1
  shift
  for temp in "$@"; do
    [ -d "$temp" ] && break
  done
  case $temp in /*) ;; *) temp=$home/$temp ;; esac
  case $temp in *\\*) answer "$number" 2 && return ;; esac # Some shells' echo would change it.
  (set_tag && has_tag self) || tag=
  boot=
  { read -r boot </proc/sys/kernel/random/boot_id; } 2>/dev/null
  read_stat /proc/1 # A container's reboot shows only in its first process.
  tell "$number" "$boot/$born"
  tell "$number" "$temp/rpcstack-$device-$connection"
  # Not `marked`, which a process that is stuck could block, and with it a reboot.
  grep -qs "RPCSTACK_MARK=$device-$connection-shell" "/proc/$$/environ"
  answer "$number" $?
}

is_empty() {
  for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    [ -e "$entry" ] || [ -L "$entry" ] && return 1
  done
  return 0
}

# Succeeds if the folder is empty afterwards. It never follows a link or enters another mount.
empty() {
  [ -d "$1" ] && [ ! -L "$1" ] || return
  [ -r "$1" ] && [ -w "$1" ] && [ -x "$1" ] || chmod u+rwx "$1"
  is_empty "$1" || (cd "$1" && empty_here)
}

empty_here() {
  find . -xdev -mindepth 1 -delete 2>/dev/null && return
  # This find has no -delete, or a kernel has locked some folders or nested them too deep for it.
  while
    find . -xdev -maxdepth 100 -type d ! -perm -700 -exec chmod u+rwx {} \;
    [ -n "$(find . -xdev -mindepth 100 -maxdepth 100 -type d -exec \
      sh -c 'mkdir "lifted-$$" && mv "$1" "lifted-$$" && echo yes' sh {} \;)" ]
  do :; done 2>/dev/null
  find . -xdev ! -type d -exec rm -f {} +
  find . -xdev -mindepth 1 -depth -type d -exec rmdir {} +
  is_empty .
}

# Removes all that is in the folder but the paths in $kept. It fails at a mount point.
empty_but_kept() {
  for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    [ -e "$entry" ] || [ -L "$entry" ] || continue
    case $kept in *"$newline$entry$newline"*)
      [ -L "$entry" ] || [ ! -d "$entry" ] || empty_but_kept "$entry" || return
      continue
      ;;
    esac
    if [ -L "$entry" ] || [ ! -d "$entry" ]; then
      rm -f "$entry"
    else
      set -- "$1" "$entry"
      ! grep -qsF " $2 " /proc/self/mounts && empty "$2" && rmdir "$2"
    fi || return
  done
}

make_work_dir() {
  for earlier in "$temp/rpcstack-$device"-*; do
    [ "$earlier" != "$work" ] && [ -O "$earlier" ] && empty "$earlier" && rmdir "$earlier"
  done
  [ -n "$work" ] || { mkdir -p "$temp" && mkdir -m 700 "$temp/rpcstack-$device-$connection"; } &&
    work=$temp/rpcstack-$device-$connection
  answer "$1" $?
}

keep_present_files() {
  is_empty "$work" || kept=$newline$(find "$work" -xdev -mindepth 1)$newline
  answer "$1" 0
}

empty_work_dir() {
  if [ -n "$kept" ] && [ -d "$work" ] && [ ! -L "$work" ]; then
    empty_but_kept "$work"
  else
    empty "$work"
  fi
  answer "$1" $?
}

# NUMBER FOLDER PATTERN BYTES
is_cut_short() {
  {
    [ -n "$(find "$2" -xdev -type f -name "$3" -size "-$4c")" ] &&
      [ -z "$(find "$2" -xdev -type f -name "$3" ! -size "-$4c")" ]
  } 2>/dev/null
  answer "$1" $?
}

# ROLE PROGRAM ARGUMENT...: becomes that command. A relative path is taken from where sh began.
exec_marked() {
  RPCSTACK_MARK=$device-$connection-$1
  # If memory runs out, a job must be chosen. Under adbd it would outlive Android's system server.
  [ "$1" != server ] || { echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null
  [ -z "$tag" ] || set_tag
  program=$2
  shift 2
  case $program in /*) ;; */*) program=$home/$program ;; esac
  if [ -n "$work" ]; then
    cd "$work" && export TMPDIR="$work" || exit 1
  fi
  set -- "$program" "$@"
  set_environment
  exec "$@" </dev/null
}

# NUMBER ROLE COMMAND...
run() {
  number=$1
  shift
  {
    (exec_marked "$@")
    answer "$number" $?
  } </dev/null &
}

# NUMBER WHY PID
describe() {
  is_alive "$3" || return
  name=${stat#*\(}
  name=${name%\)*}
  case $name in '' | *[!A-Za-z0-9._-]*) name=unnamed ;; esac
  kind=program
  for shell in "/proc/$$/exe" /bin/sh /bin/bash; do
    [ "/proc/$3/exe" -ef "$shell" ] && kind=shell
  done
  tell "$1" "$2 $3 $born $parent $kind $name"
}

# NUMBER ROLE PID...: with no role, all that earlier connections started.
processes() {
  number=$1 role=$2
  read_last_pid
  if [ -n "$role" ]; then
    marked "$device-$connection-$role"
  else
    marked "$device-"
    all=$found found= children=
    for pid in $all; do
      grep -qs "RPCSTACK_MARK=$device-$connection-" "/proc/$pid/environ" || found="$found $pid"
    done
  fi
  shift 2
  for pid in $found; do describe "$number" marked "$pid"; done
  for pid in $children; do describe "$number" child "$pid"; done
  for pid in "$@"; do describe "$number" watched "$pid"; done
  case $role in '' | server) chase 200 describe "$number" newborn ;; esac
  answer "$number" 0
}

# NUMBER PID:BORN...
kill_each() {
  number=$1
  shift
  for one in "$@"; do
    read_stat "/proc/${one%:*}" && [ "$born" = "${one#*:}" ] && kill -9 "${one%:*}"
  done 2>/dev/null
  answer "$number" 0
}

# Since the last look.
kill_newborn() {
  chase 5000 kill -9
  answer "$1" 0
}

ping() {
  answer "$1" 0
}

# The gateway defines this again. If it sets $has_stop, it also defines exec_stop.
set_environment() { :; }

kill_and_note() {
  kill -9 "$1"
  caught=yes
}

# The gateway has gone, or is done with this connection. If the link is down and this never
# runs, the next connection finds what is left.
clean_up() {
  trap : HUP TERM
  exec >/dev/null 2>&1
  if [ -n "$has_stop" ]; then
    exec_stop &
    stop=$!
    exec_marked hook sh -c 'sleep 10; kill -9 "$0"' "$stop" &
    while kill -0 "$stop"; do wait "$stop"; done
  fi
  for round in 1 2 3 4 5 6 7 8 9 10; do
    read_last_pid
    marked "$device-$connection-hook"
    all=$found
    marked "$device-$connection-server"
    set -- $all $found
    [ $# = 0 ] || kill -9 "$@"
    caught=
    [ ! -d "$work" ] || chase 5000 kill_and_note
    [ -n "$*$caught" ] || break
  done
  empty "$work" && rmdir "$work"
}

trap clean_up EXIT
trap exit HUP TERM
trap : PIPE
