; How the pool's workers start, join a job, leave it and sleep. It is one module with `pool.ll`.

declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare $ULONG @PyThread_start_new_thread(ptr, ptr)
declare i64 @PyThread_get_stacksize()
declare i32 @PyThread_set_stacksize(i64)

; Asks for the job's other threads. Give the result to `join_helpers`.
define internal i64 @start_helpers(ptr %job) {
  %borrowed = call i64 @borrow_team(ptr %job)
  call void @for_workers(ptr @offer_job, ptr %job, i64 %borrowed)
  ret i64 %borrowed
}

; Returns once no other thread is using the job.
define internal void @join_helpers(ptr %job, i64 %borrowed) {
start:
  call void @for_workers(ptr @withdraw_or_join, ptr %job, i64 %borrowed)
  %none = icmp eq i64 %borrowed, 0
  br i1 %none, label %done, label %close

close:
  call void @return_team()
  br label %done

done:
  ret void
}

; Calls `action(worker, job, number)` for each of the job's threads but the caller and the borrowed.
define internal void @for_workers(ptr %action, ptr %job, i64 %borrowed) {
start:
  %first = call i64 @llvm.umax.i64(i64 %borrowed, i64 1)
  %pool = getelementptr i8, ptr @pool, i64 0
  %threads = load i64, ptr %job->threads
  br label %test

test:
  %number = phi i64 [%first, %start], [%number.next, %act]
  %more = icmp ult i64 %number, %threads
  br i1 %more, label %act, label %done

act:
  %worker = getelementptr [$WORKER_BYTES x i8], ptr %pool->workers, i64 %number
  call void %action(ptr %worker, ptr %job, i64 %number)
  %number.next = add i64 %number, 1
  br label %test

done:
  ret void
}

; Offers a job to a worker, which is started if it is new. If the system refuses a thread, nobody
; takes the offer, and the others do that share.
define internal void @offer_job(ptr %worker, ptr %job, i64 %number) {
start:
  store ptr %job, ptr %worker->job
  %old = atomicrmw xchg ptr %worker->status, i64 $INVITED acq_rel
  %wake = load ptr, ptr %worker->wake
  %is_new = icmp eq ptr %wake, null
  br i1 %is_new, label %make_locks, label %known

make_locks:
  %new_wake = call ptr @PyThread_allocate_lock()
  %new_left = call ptr @PyThread_allocate_lock()
  %has_wake = icmp ne ptr %new_wake, null
  %has_left = icmp ne ptr %new_left, null
  %has_locks = and i1 %has_wake, %has_left
  br i1 %has_locks, label %spawn, label %done

spawn:
  call i32 @PyThread_acquire_lock(ptr %new_wake, i32 1)
  call i32 @PyThread_acquire_lock(ptr %new_left, i32 1)
  store ptr %new_wake, ptr %worker->wake
  store ptr %new_left, ptr %worker->left
  store i64 %number, ptr %worker->number
  ; `threading.stack_size` is for the program's own threads. The GIL is held, so none sees this.
  %their_stack = call i64 @PyThread_get_stacksize()
  call i32 @PyThread_set_stacksize(i64 $STACK_BYTES)
  call $ULONG @PyThread_start_new_thread(ptr @serve, ptr %worker)
  call i32 @PyThread_set_stacksize(i64 %their_stack)
  br label %done

known:
  %asleep = icmp eq i64 %old, $ASLEEP
  br i1 %asleep, label %wake_up, label %done

wake_up:
  call void @PyThread_release_lock(ptr %wake)
  br label %done

done:
  ret void
}

; Withdraws the offer, or waits for the worker if it has taken it.
define internal void @withdraw_or_join(ptr %worker, ptr %job, i64 %number) {
start:
  %withdrawn = call i1 @change_status(ptr %worker, i64 $INVITED, i64 $IDLE)
  br i1 %withdrawn, label %done, label %wait

wait:
  %must_sleep = call i1 @spin_while(ptr %worker, i64 $WORKING, i64 $AWAITED)
  br i1 %must_sleep, label %sleep, label %done

sleep:
  %left = load ptr, ptr %worker->left
  call void @await(ptr %job, ptr %left)
  %last = load atomic i64, ptr %worker->status acquire, align 8
  br label %done

done:
  ret void
}

; A worker's whole life. It never takes the GIL, so an exiting interpreter need not know of it.
define internal void @serve(ptr %worker) {
start:
  %number = load i64, ptr %worker->number
  %wake = load ptr, ptr %worker->wake
  %left = load ptr, ptr %worker->left
  br label %wait

wait:
  %must_sleep = call i1 @spin_while(ptr %worker, i64 $IDLE, i64 $ASLEEP)
  br i1 %must_sleep, label %sleep, label %accept

sleep:
  call i32 @PyThread_acquire_lock(ptr %wake, i32 1)
  br label %accept

accept:
  %joined = call i1 @change_status(ptr %worker, i64 $INVITED, i64 $WORKING)
  br i1 %joined, label %help, label %wait

help:
  %job = load ptr, ptr %worker->job
  call void @help(ptr %job, i64 %number)
  %old = atomicrmw xchg ptr %worker->status, i64 $IDLE acq_rel
  %awaited = icmp eq i64 %old, $AWAITED
  br i1 %awaited, label %signal, label %wait

signal:
  call void @PyThread_release_lock(ptr %left)
  br label %wait
}

; A thread's part in another's job. One with no scratch memory leaves it to the others.
define internal void @help(ptr %job, i64 %number) {
start:
  %variant = load ptr, ptr %job->variant
  %scratch_bytes = load i64, ptr %variant->scratch_bytes
  %scratch = call ptr @take_scratch(i64 %scratch_bytes)
  %no_scratch = icmp eq ptr %scratch, null
  br i1 %no_scratch, label %leave, label %work

work:
  call void @work(ptr %job, i64 %number, ptr %scratch, ptr null)
  call void @drop_scratch(ptr %scratch)
  br label %leave

leave:
  ret void
}

; Spins while a worker's status is `status`. If it stays so for too long, changes it to `sleeping`
; and returns true: this thread must then sleep until the other side, which will see that, wakes it.
define internal i1 @spin_while(ptr %worker, i64 %status, i64 %sleeping) {
start:
  %began = call i64 @clock()
  br label %look

look:
  %seen = load atomic i64, ptr %worker->status acquire, align 8
  %same = icmp eq i64 %seen, %status
  br i1 %same, label %spin, label %changed

spin:
  call void @pause()
  %now = call i64 @clock()
  %spent = sub i64 %now, %began
  %may_spin = icmp ult i64 %spent, $SPIN_TIME
  br i1 %may_spin, label %look, label %give_up

give_up:
  %marked = call i1 @change_status(ptr %worker, i64 %status, i64 %sleeping)
  ret i1 %marked

changed:
  ret i1 false
}

define internal i1 @change_status(ptr %worker, i64 %from, i64 %to) {
  %outcome = cmpxchg ptr %worker->status, i64 %from, i64 %to acq_rel acquire
  %changed = extractvalue {i64, i1} %outcome, 1
  ret i1 %changed
}
