"""The journal's format, shared by its writer and its reader.

    header | rows | progress | generated | call slots | facts | events

All but the last two hold the present, and are overwritten in place. Those two are rings of cells; a message fills
consecutive cells, and one that begins near the end of a ring runs on into spare room behind it. Slots and messages
carry a checksum, so a reader needs no lock to tell a whole one from a torn one.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from struct import Struct
else:
    from _struct import Struct

SIGNATURE = int.from_bytes(b"grpojrn1", "little")

# The header is an array of 64-bit words. Those that can be unknown hold their value plus one.
(
    MAGIC,
    STARTED_NS,
    FIRST_SEQUENCE,
    EVENT_CELLS_IN_USE,
    LAST_EVENT,
    LAST_FACT,
    RANK,
    WORLD_SIZE,
    TRAINS,
    SERVES,
    RUNNING,
    STEP,
    TOTAL_STEPS,
    TOKENS,
    UNLISTED_CALLS,
    ROW_COUNT,
    MAIN_THREAD,
    WORKED_NS,
    EXCHANGED_NS,
) = range(19)
ROWS = 64
MOST_ROWS = 448
HEADER_BYTES = 8 * (ROWS + MOST_ROWS)

THREAD = Struct("=Qd")  # thread id, time
THREADS = 256
PROGRESS_AT = HEADER_BYTES
GENERATED_AT = PROGRESS_AT + THREADS * THREAD.size

BLOCK = 16384  # storage is reserved in these

SLOTS_AT = BLOCK
SLOT_BYTES = 1024
SLOTS = 320
# For the main thread, the other threads, and requests. Each takes its slots into use from the first on.
SLOT_POOLS = (range(32), range(32, 96), range(96, SLOTS))
SLOT = Struct("=H?xI")  # length, sent, checksum; then a call. `sent` changes, so the checksum leaves it out
SENT_OFFSET = 2
CALL = Struct("=QQIB?ddH")  # id, parent, thread id, kind, polling, start, timeout or -1, name length; name; callers
KINDS = ("phase", "reward", "request", "serving", "collective", "lock", "remote")
# The name of a remote call is its method, a zero byte and its task's id.
PHASE, REWARD, REQUEST, SERVING, COLLECTIVE, LOCK, REMOTE = range(len(KINDS))

CELL = 128
MESSAGE = Struct("=QII")  # sequence number of its first cell, length, checksum seeded with that number
LONGEST_MESSAGE = 4 * BLOCK
FACTS_AT = SLOTS_AT + SLOTS * SLOT_BYTES
FACT_CELLS = 512
EVENTS_AT = FACTS_AT + FACT_CELLS * CELL + LONGEST_MESSAGE
EVENT_CELLS = 5120
FORKED_EVENT_CELLS = 512
FILE_BYTES = EVENTS_AT + EVENT_CELLS * CELL + LONGEST_MESSAGE

# A message's first byte says what it is.
ENDED_TAG, MEMORY_TAG, NOTE_TAG = 1, 2, 3
ENDED = Struct("=BdH?B")  # tag, end, status, sent, error length; then the error and a call
MEMORY = Struct("=Bdqqq")  # tag, time, host, allocated or -1, reserved or -1; then the phase
# Any other event is NOTE_TAG, the name of a record, a space, and the record as JSON.
