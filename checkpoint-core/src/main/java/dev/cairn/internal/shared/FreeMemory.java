package dev.cairn.internal.shared;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;

/** How much more memory this process can take before the system or its container objects. */
public final class FreeMemory {
  private static final Path CGROUPS = Path.of("/sys/fs/cgroup");

  private FreeMemory() {}

  /**
   * Returns bytes, or {@link Long#MAX_VALUE} off Linux. The JDK's figure counts the page cache as
   * used.
   */
  public static long bytes() {
    long free =
        field(Path.of("/proc/meminfo"), "MemAvailable:")
            .map(kib -> kib * 1024)
            .orElse(Long.MAX_VALUE);
    for (String line : lines(Path.of("/proc/self/cgroup"))) {
      String[] parts = line.split(":", 3);
      boolean unified = parts.length == 3 && parts[1].isEmpty();
      if (unified || (parts.length == 3 && parts[1].contains("memory"))) {
        Path top = unified ? CGROUPS : CGROUPS.resolve("memory");
        // Slurm sets its limit on the job, some levels above the step.
        for (Path group = Path.of(top + parts[2]);
            group != null && group.startsWith(top);
            group = group.getParent()) {
          free = Math.min(free, headroom(group, unified));
        }
      }
    }
    return free;
  }

  private static long headroom(Path group, boolean unified) {
    long used =
        field(group.resolve(unified ? "memory.current" : "memory.usage_in_bytes"), "").orElse(0L);
    long cache =
        field(group.resolve("memory.stat"), unified ? "inactive_file " : "total_inactive_file ")
            .orElse(0L);
    return field(group.resolve(unified ? "memory.max" : "memory.limit_in_bytes"), "")
        .map(limit -> limit - Math.max(0, used - cache))
        .orElse(Long.MAX_VALUE);
  }

  private static Optional<Long> field(Path file, String label) {
    return lines(file).stream()
        .filter(line -> line.startsWith(label))
        .map(line -> line.substring(label.length()).strip().split(" ", 2)[0])
        .filter(number -> number.matches("[0-9]{1,18}"))
        .map(Long::valueOf)
        .findFirst();
  }

  private static List<String> lines(Path file) {
    try {
      return Files.readAllLines(file);
    } catch (IOException absent) {
      return List.of();
    }
  }
}
