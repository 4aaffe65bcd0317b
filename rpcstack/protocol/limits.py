"""How much one peer may ask of us. Each is far above real use; docs/protocol.md lists them."""

TRACKER_REQUEST_BYTES = 1 << 20
TRACKER_REPLY_BYTES = 64 << 20  # A summary grows with the farm.
KEY_BYTES = 1024
# The longest key, its random part and its options.
GREETING_BYTES = KEY_BYTES + 256
INFO_BYTES = 4096
INFO_DEPTH = 8
PACKET_BYTES = 1 << 30
HANDSHAKE_S = 5.0
TRACKER_CONNECTIONS = 32_768
SERVER_CONNECTIONS = 64
REQUESTS_PER_CONNECTION = 1024
OFFERS_PER_CONNECTION = 1024
VACANT_KEYS = 1024
SESSION_S = 2_000_000  # TVM's Java server counts milliseconds in 32 bits.
