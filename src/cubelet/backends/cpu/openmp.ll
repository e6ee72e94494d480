; Lends a job to PyTorch's OpenMP team: see `openmp.py`. It is one module with `pool.ll`.

declare ptr @PyObject_CallNoArgs(ptr)

@team = external global i8

; Opens a parallel region on the job if that is worthwhile. It gives the number of the first thread
; that the region does not supply, or 0 if there is none to close. The caller holds the GIL.
define internal i64 @borrow_team(ptr %job) {
start:
  %team = getelementptr i8, ptr @team, i64 0
  %pool = getelementptr i8, ptr @pool, i64 0
  %threads = load i64, ptr %job->threads
  %several = icmp ugt i64 %threads, 1
  ; Each thread has a team of its own, and only that of the main thread is followed.
  %me = call $ULONG @PyThread_get_thread_ident()
  %main = load $ULONG, ptr %pool->main_thread
  %is_main = icmp eq $ULONG %me, %main
  %wanted = and i1 %several, %is_main
  br i1 %wanted, label %look, label %no

look:
  %now = call i64 @clock()
  %next_search = load i64, ptr %team->next_search
  %due = icmp sge i64 %now, %next_search
  br i1 %due, label %search, label %consider

search:
  %later = add i64 %now, $SEARCH_INTERVAL
  store i64 %later, ptr %team->next_search
  %function = load ptr, ptr %team->search
  %result = call ptr @PyObject_CallNoArgs(ptr %function)
  call void @Py_DecRef(ptr %result)
  br label %consider

consider:
  %open = load ptr, ptr %team->open
  %found = icmp ne ptr %open, null
  ; Borrowing keeps a team spinning. A regular rest lets one that PyTorch has left fall asleep.
  %phase = urem i64 %now, $REST_INTERVAL
  %rested = icmp uge i64 %phase, $REST_TIME
  %allowed = and i1 %found, %rested
  br i1 %allowed, label %listen, label %no

listen:
  %usual_size = load ptr, ptr %team->usual_size
  %usual = call i32 %usual_size()
  %has_workers = icmp sgt i32 %usual, 1
  %awake = call i1 @may_be_spinning()
  %worthwhile = and i1 %has_workers, %awake
  br i1 %worthwhile, label %borrow, label %no

borrow:
  ; The region has the usual size, since a smaller one would make OpenMP end the other threads.
  call void %open(ptr @assist, ptr %job, i32 0)
  %size = load ptr, ptr %team->size
  %supplied = call i32 %size()
  %first = zext i32 %supplied to i64
  ret i64 %first

no:
  ret i64 0
}

define internal void @return_team() {
  %team = getelementptr i8, ptr @team, i64 0
  %close = load ptr, ptr %team->close
  call void %close()
  ret void
}

; Whether the first worker's clock is running, or is unknown: a region will then name it.
define internal i1 @may_be_spinning() {
  %before = alloca [2 x i64]
  %after = alloca [2 x i64]
  store i128 0, ptr %before, align 8
  store i128 1, ptr %after, align 8
  %team = getelementptr i8, ptr @team, i64 0
  %read_clock = load ptr, ptr %team->read_clock
  %clock = load i32, ptr %team->clock
  call i32 %read_clock(i32 %clock, ptr %before)
  call i32 %read_clock(i32 %clock, ptr %after)
  %first = load i128, ptr %before, align 8
  %second = load i128, ptr %after, align 8
  %moved = icmp ne i128 %first, %second
  ret i1 %moved
}

; What each of the team's workers runs.
define internal void @assist(ptr %job) {
start:
  %team = getelementptr i8, ptr @team, i64 0
  %function = load ptr, ptr %team->number
  %narrow = call i32 %function()
  %number = zext i32 %narrow to i64
  %is_first = icmp eq i64 %number, 1
  br i1 %is_first, label %introduce, label %join

introduce:
  %this_thread = load ptr, ptr %team->this_thread
  %clock_of = load ptr, ptr %team->clock_of
  %me = call i64 %this_thread()
  call i32 %clock_of(i64 %me, ptr %team->clock)
  br label %join

join:
  %threads = load i64, ptr %job->threads
  %needed = icmp ult i64 %number, %threads
  br i1 %needed, label %help, label %done

help:
  call void @help(ptr %job, i64 %number)
  br label %done

done:
  ret void
}
