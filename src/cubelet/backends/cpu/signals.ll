; How a launch hears of Ctrl-C. It is one module with `pool.ll`.

declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)

; A kernel calls this from its long loops. It learns whether its steps are still wanted.
define internal void @poll(ptr %poller) {
start:
  %state = load ptr, ptr %poller->state
  %listens = icmp ne ptr %state, null
  br i1 %listens, label %listen, label %answer

listen:
  %now = call i64 @clock()
  call void @listen(ptr %poller, i64 %now)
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
define internal void @listen(ptr %poller, i64 %now) {
start:
  %state = load ptr, ptr %poller->state
  %listened = load i64, ptr %poller->listened
  %unheard = sub i64 %now, %listened
  %overdue = icmp sgt i64 %unheard, $POLL_TIME
  %listens = icmp ne ptr %state, null
  %due = and i1 %overdue, %listens
  br i1 %due, label %handle, label %done

handle:
  %job = load ptr, ptr %poller->job
  call void @handle_signals(ptr %job, ptr %state)
  %after = call i64 @clock()
  store i64 %after, ptr %poller->listened
  br label %done

done:
  ret void
}

; Waits for a lock that a worker of the job will release.
define internal void @await(ptr %job, ptr %lock) {
start:
  %state = load ptr, ptr %job->state
  %listens = icmp ne ptr %state, null
  br label %wait

wait:
  %microseconds = udiv i64 $POLL_TIME, 1000
  %outcome = call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 %microseconds, i32 0)
  %acquired = icmp eq i32 %outcome, 1
  br i1 %acquired, label %done, label %waited

waited:
  br i1 %listens, label %handle, label %wait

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
