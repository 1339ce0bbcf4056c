package dev.cairn.release.programs;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.Preemption;
import dev.cairn.RestoreScope;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import java.nio.file.Files;

/** Waits for a signal, stores its name in the store that it is given, and restores it. */
public final class Preempted {
  private Preempted() {}

  public static void main(String[] args) throws Exception {
    try (Preemption preemption = Preemption.onSignals();
        StorageManager storage = StorageManager.open(args[0])) {
      System.out.println("waiting in module " + StorageManager.class.getModule().getName());
      while (!preemption.isRequested()) {
        Thread.sleep(10);
      }
      try (StoreScope scope = storage.storePath("last")) {
        scope.write("reason", preemption.reason().orElseThrow().getBytes(UTF_8)).commit();
      }
      try (RestoreScope scope = storage.restorePath("last")) {
        System.out.println("restored " + Files.readString(scope.path().resolve("reason")));
      }
    }
  }
}
