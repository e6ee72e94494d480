; A launch on the pool. `pool.py` describes its records, and `native.py` the `->` and the constants.

declare ptr @malloc(i64)
declare void @free(ptr)
declare $ULONG @PyThread_get_thread_ident()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyErr_Occurred()
declare i32 @PyErr_CheckSignals()
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_DecRef(ptr)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

@pool = external global i8
@printer = external global i8
@two_numbers = private constant [3 x i8] c"nn\00"

; They define `i64 @clock()`, in nanoseconds, and `void @pause()`.
$CLOCK
$PAUSE
; It defines `i64 @float_mode()` and `void @set_float_mode(i64)`: see `float_mode.py`.
$FLOAT_MODE

; Runs a variant's steps on at most `most` threads, whose packed arguments lie `packed_stride` bytes
; apart. The caller holds the GIL. Nonzero means an exception is set.
define i32 @execute(ptr %code, ptr %variant, ptr %packed, i64 %packed_stride, i64 %steps, i64 %most) {
start:
  %job = alloca [$JOB_BYTES x i8], align 64
  %poller = alloca [$POLLER_BYTES x i8], align 8
  %pool = getelementptr i8, ptr @pool, i64 0
  store ptr %variant, ptr %job->variant
  store i64 %packed_stride, ptr %job->packed_stride
  store ptr %packed, ptr %job->packed
  store i64 %steps, ptr %job->stop
  store i64 0, ptr %job->lock
  %fault_bytes = load i64, ptr %code->fault_bytes
  %fault = alloca i8, i64 %fault_bytes, align 8
  store i64 0, ptr %fault
  store ptr %fault, ptr %job->fault
  store i64 %fault_bytes, ptr %job->fault_bytes
  %scratch_bytes = load i64, ptr %variant->scratch_bytes
  %scratch = call ptr @take_scratch(i64 %scratch_bytes)
  %no_scratch = icmp eq ptr %scratch, null
  br i1 %no_scratch, label %report, label %estimate_time

estimate_time:
  %total = call i64 @estimate(ptr %variant, i64 %steps)
  %inline_limit = load i64, ptr %variant->inline_limit
  %is_inline = icmp ult i64 %total, %inline_limit
  br i1 %is_inline, label %inline, label %plan

inline:
  %entry = load ptr, ptr %variant->entry
  ; Its loops may poll like any others. With no thread state, they are only ever told to go on.
  store ptr @poll, ptr %poller->function
  store ptr %job, ptr %poller->job
  store ptr null, ptr %poller->state
  store i64 0, ptr %poller->first
  call void @call_kernel(ptr %entry, ptr %packed, i64 0, i64 %steps, ptr %scratch, ptr %fault, ptr %poller)
  br label %finish

plan:
  %cost = load i64, ptr %variant->step_cost
  %longest = load i64, ptr %variant->longest_chunk
  %per_chunk = udiv i64 ${CHUNK_TIME}000, %cost
  %capped_chunk = call i64 @llvm.umin.i64(i64 %per_chunk, i64 %longest)
  %first_chunk = call i64 @llvm.umax.i64(i64 %capped_chunk, i64 1)
  store i64 %first_chunk, ptr %job->first_chunk
  %limit = load i64, ptr %pool->threads
  %worthwhile = udiv i64 %total, $GRAIN
  %wanted.0 = call i64 @llvm.umin.i64(i64 %limit, i64 %most)
  %wanted.1 = call i64 @llvm.umin.i64(i64 %worthwhile, i64 %steps)
  %wanted = call i64 @llvm.umin.i64(i64 %wanted.0, i64 %wanted.1)
  %threads = call i64 @claim_pool(i64 %wanted)
  %shares = alloca [$SHARE_BYTES x i8], i64 %threads, align 64
  store i64 %threads, ptr %job->threads
  store ptr %shares, ptr %job->shares
  call void @divide_steps(ptr %shares, i64 %threads, i64 %steps)
  ; Only the main thread runs signal handlers. Any other must not ask for the GIL while workers use
  ; its stack, since that is where an exiting interpreter ends it.
  %me = call $ULONG @PyThread_get_thread_ident()
  %main = load $ULONG, ptr %pool->main_thread
  %is_main = icmp eq $ULONG %me, %main
  %borrowed = call i64 @start_helpers(ptr %job)
  %state = call ptr @PyEval_SaveThread()
  %polled = select i1 %is_main, ptr %state, ptr null
  store ptr %polled, ptr %job->state
  call void @work(ptr %job, i64 0, ptr %scratch, ptr %polled)
  call void @join_helpers(ptr %job, i64 %borrowed)
  %shared = icmp ugt i64 %threads, 1
  br i1 %shared, label %release, label %resume

release:
  store atomic i64 0, ptr %pool->busy release, align 8
  br label %resume

resume:
  call void @PyEval_RestoreThread(ptr %state)
  br label %finish

finish:
  call void @drop_scratch(ptr %scratch)
  %raised = call ptr @PyErr_Occurred()
  %has_raised = icmp ne ptr %raised, null
  br i1 %has_raised, label %failed, label %inspect

inspect:
  %site = load i64, ptr %fault
  %clean = icmp eq i64 %site, 0
  br i1 %clean, label %done, label %report

report:
  %fail = load ptr, ptr %code->fail
  call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %fail, ptr @two_numbers, ptr %fault, i64 %scratch_bytes)
  br label %failed

failed:
  ret i32 1

done:
  ret i32 0
}

; Every call of a kernel goes through here. It runs in IEEE's default floating-point mode, whatever
; mode this thread has set or inherited, and the thread gets its own back.
define internal void @call_kernel(ptr %entry, ptr %packed, i64 %first, i64 %stop, ptr %scratch, ptr %fault, ptr %poller) {
start:
  %mode = call i64 @float_mode()
  %controls = and i64 %mode, $FLOAT_CONTROLS
  %usual = icmp eq i64 %controls, $DEFAULT_FLOAT_MODE
  br i1 %usual, label %as_it_is, label %switched

as_it_is:
  call void %entry(ptr %packed, i64 %first, i64 %stop, ptr %scratch, ptr %fault, ptr %poller)
  ret void

switched:
  call void @set_float_mode(i64 $DEFAULT_FLOAT_MODE)
  call void %entry(ptr %packed, i64 %first, i64 %stop, ptr %scratch, ptr %fault, ptr %poller)
  call void @set_float_mode(i64 %mode)
  ret void
}

; The print callback. An exception stays set on this thread, which is the caller's, for `execute`.
define void @print(i64 %site, ptr %operands) {
start:
  %gil = call i32 @PyGILState_Ensure()
  %raised = call ptr @PyErr_Occurred()
  %clean = icmp eq ptr %raised, null
  br i1 %clean, label %write, label %done

write:
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr @printer, ptr @two_numbers, i64 %site, ptr %operands)
  call void @Py_DecRef(ptr %result)
  br label %done

done:
  call void @PyGILState_Release(i32 %gil)
  ret void
}

; Memory on a 64-byte boundary, with the address to free just below it; or null.
define internal ptr @take_scratch(i64 %bytes) {
start:
  %padded = add i64 %bytes, 72
  %block = call ptr @malloc(i64 %padded)
  %refused = icmp eq ptr %block, null
  br i1 %refused, label %none, label %align

align:
  %address = ptrtoint ptr %block to i64
  %past = add i64 %address, 71
  %aligned = and i64 %past, -64
  %scratch = inttoptr i64 %aligned to ptr
  %below = getelementptr ptr, ptr %scratch, i64 -1
  store ptr %block, ptr %below
  ret ptr %scratch

none:
  ret ptr null
}

define internal void @drop_scratch(ptr %scratch) {
  %below = getelementptr ptr, ptr %scratch, i64 -1
  %block = load ptr, ptr %below
  call void @free(ptr %block)
  ret void
}

; How many threads the launch gets. If that is over one, the pool is its own until it is done.
define internal i64 @claim_pool(i64 %wanted) {
start:
  %pool = getelementptr i8, ptr @pool, i64 0
  %several = icmp ugt i64 %wanted, 1
  br i1 %several, label %claim, label %alone

claim:
  %busy = atomicrmw xchg ptr %pool->busy, i64 1 acquire
  %was_free = icmp eq i64 %busy, 0
  br i1 %was_free, label %together, label %alone

together:
  ret i64 %wanted

alone:
  ret i64 1
}

; Gives each thread a run of steps, so that it meets the same memory at every launch.
define internal void @divide_steps(ptr %shares, i64 %threads, i64 %steps) {
start:
  %each = udiv i64 %steps, %threads
  %extra = urem i64 %steps, %threads
  br label %next

next:
  %k = phi i64 [0, %start], [%k.next, %next]
  %first = phi i64 [0, %start], [%end, %next]
  %longer = icmp ult i64 %k, %extra
  %one = zext i1 %longer to i64
  %length = add i64 %each, %one
  %end = add i64 %first, %length
  %share = getelementptr [$SHARE_BYTES x i8], ptr %shares, i64 %k
  store i64 %first, ptr %share->next
  store i64 %end, ptr %share->end
  store i64 0, ptr %share->begun
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, %threads
  br i1 %more, label %next, label %done

done:
  ret void
}

; One thread's part in a job: its own share, and then whatever is left of the others'.
; With a thread state, it runs Python's signal handlers now and then.
define internal void @work(ptr %job, i64 %me, ptr %scratch, ptr %state) {
start:
  %size.var = alloca i64
  %then.var = alloca i64
  %ideal_chunk.var = alloca i64
  store i64 0, ptr %ideal_chunk.var
  %poller = alloca [$POLLER_BYTES x i8], align 8
  %fault_bytes = load i64, ptr %job->fault_bytes
  %fault = alloca i8, i64 %fault_bytes, align 8
  store i64 0, ptr %fault
  %variant = load ptr, ptr %job->variant
  %entry = load ptr, ptr %variant->entry
  %longest = load i64, ptr %variant->longest_chunk
  %all_packed = load ptr, ptr %job->packed
  %packed_stride = load i64, ptr %job->packed_stride
  %skipped = mul i64 %packed_stride, %me
  %packed = getelementptr i8, ptr %all_packed, i64 %skipped
  %threads = load i64, ptr %job->threads
  %shares = load ptr, ptr %job->shares
  %first_chunk = load i64, ptr %job->first_chunk
  %began = call i64 @clock()
  store i64 %began, ptr %then.var
  store ptr @poll, ptr %poller->function
  store ptr %job, ptr %poller->job
  store ptr %state, ptr %poller->state
  store i64 %began, ptr %poller->last_signal_check
  br label %visit

visit:
  %turn = phi i64 [0, %start], [%turn.next, %leave]
  %place = add i64 %me, %turn
  %owner = urem i64 %place, %threads
  %share = getelementptr [$SHARE_BYTES x i8], ptr %shares, i64 %owner
  %end = load i64, ptr %share->end
  store i64 %first_chunk, ptr %size.var
  %is_own = icmp eq i64 %turn, 0
  br i1 %is_own, label %begin, label %look

begin:
  store atomic i64 1, ptr %share->begun monotonic, align 8
  br label %look

look:
  %next = load atomic i64, ptr %share->next monotonic, align 8
  %any = icmp ult i64 %next, %end
  ; The last few microseconds of a share are left to its owner, whose caches hold that memory.
  %left = sub i64 %end, %next
  %ideal_chunk = load i64, ptr %ideal_chunk.var
  %little = lshr i64 %ideal_chunk, 4
  %is_little = icmp ult i64 %left, %little
  %begun = load atomic i64, ptr %share->begun monotonic, align 8
  %has_begun = icmp ne i64 %begun, 0
  %nearly_done = and i1 %is_little, %has_begun
  %is_left = select i1 %is_own, i1 false, i1 %nearly_done
  %wanted = select i1 %is_left, i1 false, i1 %any
  br i1 %wanted, label %take, label %leave

take:
  ; Chunks shrink towards the end of a share, so that the threads finish together.
  %size = load i64, ptr %size.var
  %quarter = lshr i64 %left, 2
  %least_chunk = lshr i64 %size, 6
  %fair.0 = add i64 %quarter, %least_chunk
  %fair = add i64 %fair.0, 1
  %chunk = call i64 @llvm.umin.i64(i64 %size, i64 %fair)
  %first = atomicrmw add ptr %share->next, i64 %chunk monotonic
  %job_stop = load atomic i64, ptr %job->stop monotonic, align 8
  %bound = call i64 @llvm.umin.i64(i64 %end, i64 %job_stop)
  %past = add i64 %first, %chunk
  %stop = call i64 @llvm.umin.i64(i64 %past, i64 %bound)
  %got = icmp ult i64 %first, %stop
  br i1 %got, label %compute, label %leave

compute:
  store i64 %first, ptr %poller->first
  call void @call_kernel(ptr %entry, ptr %packed, i64 %first, i64 %stop, ptr %scratch, ptr %fault, ptr %poller)
  %site = load i64, ptr %fault
  %clean = icmp eq i64 %site, 0
  br i1 %clean, label %resize, label %faulted

faulted:
  call void @keep_fault(ptr %job, i64 %first, ptr %fault)
  store i64 0, ptr %fault
  br label %leave

resize:
  %now = call i64 @clock()
  %then = load i64, ptr %then.var
  store i64 %now, ptr %then.var
  %elapsed = sub i64 %now, %then
  %took = or i64 %elapsed, 1
  %scaled = mul i64 %chunk, $CHUNK_TIME
  %ideal = udiv i64 %scaled, %took
  store i64 %ideal, ptr %ideal_chunk.var
  %grown = shl i64 %size, 3
  %size.0 = call i64 @llvm.umin.i64(i64 %ideal, i64 %grown)
  %size.1 = call i64 @llvm.umin.i64(i64 %size.0, i64 %longest)
  %size.2 = call i64 @llvm.umax.i64(i64 %size.1, i64 1)
  store i64 %size.2, ptr %size.var
  call void @check_signals(ptr %poller, i64 %now)
  br label %look

leave:
  %turn.next = add i64 %turn, 1
  %more = icmp ult i64 %turn.next, %threads
  br i1 %more, label %visit, label %done

done:
  ret void
}

; Stops the steps after `first`. Those before it still run, so the fault that is kept is always the
; one that a single thread would meet.
define internal void @keep_fault(ptr %job, i64 %first, ptr %fault) {
start:
  br label %lock

lock:
  %held = atomicrmw xchg ptr %job->lock, i64 1 acquire
  %locked = icmp eq i64 %held, 0
  br i1 %locked, label %compare, label %lock

compare:
  %earlier = atomicrmw umin ptr %job->stop, i64 %first monotonic
  %is_first = icmp ult i64 %first, %earlier
  br i1 %is_first, label %keep, label %unlock

keep:
  %kept = load ptr, ptr %job->fault
  %bytes = load i64, ptr %job->fault_bytes
  call void @llvm.memcpy.p0.p0.i64(ptr %kept, ptr %fault, i64 %bytes, i1 false)
  br label %unlock

unlock:
  store atomic i64 0, ptr %job->lock release, align 8
  ret void
}
