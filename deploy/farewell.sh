# shellcheck shell=sh
# After a removal, and before systemd reads its units again. Sandboxes and their state stay.
farewell() {
    if [ -d /run/systemd/system ]; then
        tasks=$(systemctl show --property TasksCurrent --value berth-sandboxes.service) || true
        holder=$(systemctl show --property MainPID --value berth-sandboxes.service) || true
        systemctl daemon-reload || true
        case $tasks:$holder in
        1:[1-9]*) systemctl stop berth-sandboxes.service || true ;;
        [1-9]*) echo "Sandboxes still run. \`systemctl stop berth-sandboxes\` kills them." ;;
        esac
    fi
    if [ -e /var/lib/berth/state.json ]; then
        echo "Berth's sandboxes, snapshots and keys stay in /var/lib/berth. Install Berth again" \
            "to use them, or to remove them with \`berth destroy\`."
    fi
}
