package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;

import com.sun.management.UnixOperatingSystemMXBean;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.support.Child;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

@EnabledOnOs(value = OS.LINUX, disabledReason = "It reads its resident memory from /proc")
@Tag("large")
class LeakTest {
  @Test
  void aThousandSavesAndRestoresLeakNoThreadsDescriptorsOrNativeMemory(@TempDir Path root)
      throws IOException {
    // A heap that is all there from the start leaves native memory as the only thing that can grow.
    String output =
        Child.run(
            Child.java(
                LeakTest.class,
                List.of(
                    "-Xms96m",
                    "-Xmx96m",
                    "-XX:+AlwaysPreTouch",
                    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"),
                root));
    Map<String, Long> growth =
        output
            .lines()
            .map(line -> line.split(" ", 2))
            .collect(Collectors.toMap(pair -> pair[0], pair -> Long.valueOf(pair[1])));
    assertThat(growth).containsEntry("arrays", 0L);
    assertThat(growth.get("descriptors")).isLessThan(5);
    // The I/O pool has 8 threads, and may not have started them all at the first count.
    assertThat(growth.get("threads")).isLessThan(10);
    // The state is 0.6 MiB, so a leak of one copy for each save would be 600.
    assertThat(growth.get("residentMib")).isLessThan(60);
  }

  private static Map<String, Long> usage(Job job) throws IOException {
    long residentPages =
        Long.parseLong(Files.readString(Path.of("/proc/self/statm")).split(" ", 3)[1]);
    return Map.of(
        "threads",
        (long) ManagementFactory.getThreadMXBean().getThreadCount(),
        "descriptors",
        ((UnixOperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean())
            .getOpenFileDescriptorCount(),
        "arrays",
        (long) job.model.getNDManager().getManagedArrays().size(),
        "residentMib",
        residentPages / 256);
  }

  public static void main(String[] args) throws Exception {
    try (StorageManager storage = StorageManager.open(args[0]);
        Job job = new Job(Job.Recipe.ADAM, Job.optimizer(Job.Recipe.ADAM), 5_000);
        Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(2)).build();
        DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(1).build()) {
      checkpoints.fit(1, job.data, null);
      Map<String, Long> before = Map.of();
      for (int round = -50; round < 1_000; round++) {
        before = round == 0 ? usage(job) : before;
        checkpoints.afterStep();
        checkpoints.resume();
      }
      Map<String, Long> after = usage(job);
      before.forEach((name, value) -> System.out.println(name + " " + (after.get(name) - value)));
    }
  }
}
