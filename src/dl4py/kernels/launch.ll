; Calls @task for each task's number. The arguments lie in 8-byte cells, the count of tasks first.
;
; The tasks are cut into a run for each thread, so that it mostly reads what it wrote in the kernel
; before. A thread that has finished its own run helps with the others.

%Shared = type { ptr, ptr, ptr, i64 }

define internal void @work(ptr %address) nounwind {
begin:
  %shared = load %Shared, ptr %address
  %cells = extractvalue %Shared %shared, 0
  %counters = extractvalue %Shared %shared, 1
  %thread_number = extractvalue %Shared %shared, 2
  %threads = extractvalue %Shared %shared, 3
  %tasks = load i64, ptr %cells
  %number = call i32 %thread_number()
  %own = zext i32 %number to i64
  br label %open
open:
  %turn = phi i64 [0, %begin], [%next_turn, %close]
  %unwrapped = add i64 %own, %turn
  %run = urem i64 %unwrapped, %threads
  %counter = getelementptr [8 x i64], ptr %counters, i64 %run  ; a cache line each
  %scaled_first = mul i64 %run, %tasks
  %scaled_end = add i64 %scaled_first, %tasks
  %first = udiv i64 %scaled_first, %threads
  %end = udiv i64 %scaled_end, %threads
  br label %take
take:
  %taken = atomicrmw add ptr %counter, i64 1 monotonic
  %task = add i64 %first, %taken
  %is_left = icmp slt i64 %task, %end
  br i1 %is_left, label %do, label %close
do:
  call void @task(i64 %task, ptr %cells)
  br label %take
close:
  %next_turn = add i64 %turn, 1
  %has_more = icmp slt i64 %next_turn, %threads
  br i1 %has_more, label %open, label %done
done:
  ret void
}

define void @entry(ptr %cells, i32 %count, ptr %parallel, ptr %thread_number) nounwind {
  %threads = zext i32 %count to i64
  %counters = alloca [8 x i64], i64 %threads, align 64
  %bytes = mul i64 %threads, 64
  call void @llvm.memset.p0.i64(ptr %counters, i8 0, i64 %bytes, i1 false)
  %with_cells = insertvalue %Shared poison, ptr %cells, 0
  %with_counters = insertvalue %Shared %with_cells, ptr %counters, 1
  %with_number = insertvalue %Shared %with_counters, ptr %thread_number, 2
  %shared = insertvalue %Shared %with_number, i64 %threads, 3
  %address = alloca %Shared
  store %Shared %shared, ptr %address
  %is_alone = icmp eq i32 %count, 1
  br i1 %is_alone, label %alone, label %together
alone:
  call void @work(ptr %address)
  ret void
together:
  call void %parallel(ptr @work, ptr %address, i32 %count, i32 0)
  ret void
}
