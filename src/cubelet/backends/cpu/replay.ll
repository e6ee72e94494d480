; Runs a captured graph. `replay.py` describes its records.

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare i32 @run(ptr, ptr, i64)

; The caller holds the GIL. Nonzero means an exception is set.
define i32 @replay(ptr %launches, i64 %count, i64 %times) {
start:
  br label %next

next:
  %k = phi i64 [0, %start], [%k.next, %advance]
  %round = phi i64 [0, %start], [%round.next, %advance]
  %made = phi i64 [0, %start], [%made.next, %advance]
  %launch = getelementptr [$LAUNCH_BYTES x i8], ptr %launches, i64 %k
  %code = load ptr, ptr %launch->code
  %packed = load ptr, ptr %launch->packed
  %cubes = load i64, ptr %launch->cubes
  %status = call i32 @run(ptr %code, ptr %packed, i64 %cubes)
  %clean = icmp eq i32 %status, 0
  br i1 %clean, label %ran, label %failed

ran:
  %made.next = add i64 %made, 1
  %since = urem i64 %made.next, $LAUNCHES_PER_POLL
  %due = icmp eq i64 %since, 0
  br i1 %due, label %yield, label %listen

yield:
  ; An inline launch keeps the GIL, so other threads get their turn here.
  %state = call ptr @PyEval_SaveThread()
  call void @PyEval_RestoreThread(ptr %state)
  br label %listen

listen:
  %signalled = call i32 @PyErr_CheckSignals()
  %quiet = icmp eq i32 %signalled, 0
  br i1 %quiet, label %advance, label %failed

advance:
  %following = add i64 %k, 1
  %wraps = icmp eq i64 %following, %count
  %k.next = select i1 %wraps, i64 0, i64 %following
  %one = zext i1 %wraps to i64
  %round.next = add i64 %round, %one
  %more = icmp ult i64 %round.next, %times
  br i1 %more, label %next, label %done

done:
  ret i32 0

failed:
  ret i32 1
}
