"""Real devices, each reached through one `sh`: on this machine, by ssh or by adb."""
