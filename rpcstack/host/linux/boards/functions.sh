# What a gateway asks of a device. It is sent to a plain `sh`, followed by one call on each line.
# Beside the shell, it needs only env, grep, find, mkdir, mv, chmod, rm and rmdir.
#
# $device stays the same for a device, and $connection is new each time. Every process that is
# started here has RPCSTACK_MARK=$device-$connection-ROLE in its environment.
# Each call takes its own number first, and ends with `answer`.

exec 2>&1
home=$PWD
work=

# Android's shell has no printf of its own.
tell() {
  echo "$connection $1 more $2"
}

answer() {
  echo "$connection $1 done $2"
}

# Sets $found to the pids whose mark begins so.
marked() {
  found=
  for file in $(grep -ls "RPCSTACK_MARK=$1" /proc/[0-9]*/environ); do
    file=${file#/proc/}
    found="$found ${file%/environ}"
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

# NUMBER TEMP_DIR...: the last is taken if none of them exists.
greet() {
  number=$1
  shift
  for temp in "$@"; do
    [ -d "$temp" ] && break
  done
  case $temp in /*) ;; *) temp=$home/$temp ;; esac
  case $temp in *\\*) answer "$number" 2 && return ;; esac # Some shells' echo would change it.
  boot=
  { read -r boot </proc/sys/kernel/random/boot_id; } 2>/dev/null
  read_stat /proc/1 # A container's reboot shows only in its first process.
  tell "$number" "$boot/$born"
  tell "$number" "$temp/rpcstack-$device-$connection"
  marked "$device-$connection-shell"
  case "$found " in *" $$ "*) answer "$number" 0 ;; *) answer "$number" 1 ;; esac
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

make_work_dir() {
  for earlier in "$temp/rpcstack-$device"-*; do
    [ -O "$earlier" ] && empty "$earlier" && rmdir "$earlier"
  done
  mkdir -p "$temp" && mkdir -m 700 "$temp/rpcstack-$device-$connection" &&
    work=$temp/rpcstack-$device-$connection
  answer "$1" $?
}

empty_work_dir() {
  empty "$work"
  answer "$1" $?
}

# ROLE PROGRAM ARGUMENT...: becomes that command. A relative path is taken from where sh began.
become() {
  RPCSTACK_MARK=$device-$connection-$1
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
    (become "$@")
    answer "$number" $?
  } </dev/null &
}

# NUMBER ROLE PID...: with no role, all that earlier connections started.
processes() {
  number=$1
  if [ -n "$2" ]; then
    marked "$device-$connection-$2"
  else
    marked "$device-"
    all=$found found=
    for pid in $all; do
      grep -qs "RPCSTACK_MARK=$device-$connection-" "/proc/$pid/environ" || found="$found $pid"
    done
  fi
  shift 2
  for pid in $found; do
    is_alive "$pid" && tell "$number" "marked $pid $born $parent"
  done
  for pid in "$@"; do
    is_alive "$pid" && tell "$number" "watched $pid $born $parent"
  done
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

ping() {
  answer "$1" 0
}

# The gateway defines these two again.
set_environment() { :; }
at_the_end() { :; }

# The gateway has gone, or is done with this connection. If the link is down and this never
# runs, the next connection finds what is left.
leave() {
  trap '' HUP TERM PIPE
  exec >/dev/null 2>&1
  at_the_end
  for round in 1 2 3 4 5 6 7 8 9 10; do
    marked "$device-$connection-server"
    all=$found
    marked "$device-$connection-hook"
    [ -n "$all$found" ] || break
    kill -9 $all $found
  done
  empty "$work" && rmdir "$work"
}

trap leave EXIT
trap exit HUP TERM
trap : PIPE
