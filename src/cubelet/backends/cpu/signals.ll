; How a launch handles Ctrl-C. It is one module with `pool.ll`.

declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)

; A kernel calls this from its long loops. It learns whether its steps are still wanted.
define internal void @poll(ptr %poller) {
start:
  %state = load ptr, ptr %poller->state
  %is_main = icmp ne ptr %state, null
  br i1 %is_main, label %check, label %answer

check:
  %now = call i64 @clock()
  call void @check_signals(ptr %poller, i64 %now)
  br label %answer

answer:
  %job = load ptr, ptr %poller->job
  %stop = load atomic i64, ptr %job->stop monotonic, align 8
  %first = load i64, ptr %poller->first
  %stopped = icmp ule i64 %stop, %first
  %flag = zext i1 %stopped to i64
  store i64 %flag, ptr %poller->stopped
  ret void
}

; Runs Python's signal handlers, if this is the main thread and they are due.
define internal void @check_signals(ptr %poller, i64 %now) {
start:
  %state = load ptr, ptr %poller->state
  %last_check = load i64, ptr %poller->last_signal_check
  %since_check = sub i64 %now, %last_check
  %overdue = icmp sgt i64 %since_check, $POLL_TIME
  %is_main = icmp ne ptr %state, null
  %due = and i1 %overdue, %is_main
  br i1 %due, label %handle, label %done

handle:
  %job = load ptr, ptr %poller->job
  call void @handle_signals(ptr %job, ptr %state)
  %after = call i64 @clock()
  store i64 %after, ptr %poller->last_signal_check
  br label %done

done:
  ret void
}

; Waits for a lock that a worker of the job will release.
define internal void @await(ptr %job, ptr %lock) {
start:
  %state = load ptr, ptr %job->state
  %is_main = icmp ne ptr %state, null
  br label %wait

wait:
  %microseconds = udiv i64 $POLL_TIME, 1000
  %outcome = call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 %microseconds, i32 0)
  %acquired = icmp eq i32 %outcome, 1
  br i1 %acquired, label %done, label %waited

waited:
  br i1 %is_main, label %handle, label %wait

handle:
  call void @handle_signals(ptr %job, ptr %state)
  br label %wait

done:
  ret void
}

define internal void @handle_signals(ptr %job, ptr %state) {
start:
  call void @PyEval_RestoreThread(ptr %state)
  %raised = call ptr @PyErr_Occurred()
  %clean = icmp eq ptr %raised, null
  br i1 %clean, label %check, label %halt

check:
  %status = call i32 @PyErr_CheckSignals()
  %quiet = icmp eq i32 %status, 0
  br i1 %quiet, label %done, label %halt

halt:
  store atomic i64 0, ptr %job->stop monotonic, align 8
  br label %done

done:
  call ptr @PyEval_SaveThread()
  ret void
}
