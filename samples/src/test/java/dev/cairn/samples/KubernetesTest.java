package dev.cairn.samples;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("external")
class KubernetesTest {
  @TempDir Path directory;

  @Test
  void aRealApiServerAcceptsTheManifestsUnderStrictValidation() throws IOException {
    String store = "http://127.0.0.1:" + Child.freePort();
    String peer = "http://127.0.0.1:" + Child.freePort();
    int port = Child.freePort();
    Path key = directory.resolve("key.pem");
    Child.run(List.of("openssl", "genrsa", "-out", key.toString(), "2048"));
    Path tokens =
        Files.writeString(directory.resolve("tokens.csv"), "test,admin,1,system:masters\n");
    List<String> kubectl =
        List.of(
            "kubectl",
            "--kubeconfig=/dev/null",
            "--cache-dir=" + directory.resolve("cache"),
            "--server=https://127.0.0.1:" + port,
            "--certificate-authority=" + directory.resolve("apiserver.crt"),
            "--token=test");
    try (Child etcd =
            Child.start(
                Map.of(),
                List.of(
                    "etcd",
                    "--data-dir=" + directory.resolve("etcd"),
                    "--listen-client-urls=" + store,
                    "--advertise-client-urls=" + store,
                    "--listen-peer-urls=" + peer));
        Child server =
            Child.start(
                Map.of(),
                List.of(
                    "kube-apiserver",
                    "--etcd-servers=" + store,
                    "--bind-address=127.0.0.1",
                    "--advertise-address=127.0.0.1",
                    "--endpoint-reconciler-type=none",
                    "--secure-port=" + port,
                    "--cert-dir=" + directory,
                    "--token-auth-file=" + tokens,
                    "--service-cluster-ip-range=10.0.0.0/24",
                    "--service-account-issuer=test",
                    "--service-account-key-file=" + key,
                    "--service-account-signing-key-file=" + key))) {
      server.await(
          () -> {
            LockSupport.parkNanos(500_000_000);
            try (Child probe =
                Child.start(
                    Map.of(), Child.under(kubectl, List.of("get", "namespace", "default")))) {
              return probe.status() == 0;
            }
          });
      List<String> create =
          Child.under(
              kubectl, List.of("create", "--validate=strict", "--warnings-as-errors", "-f"));
      assertThat(Child.run(Child.under(create, List.of("kubernetes"))))
          .contains(
              "service/train-distributed",
              "job.batch/train-distributed",
              "job.batch/train ",
              "persistentvolumeclaim/");

      String misspelt =
          Files.readString(Path.of("kubernetes/single-gpu.yaml"))
              .replace("podFailurePolicy", "podFailurePolisy");
      try (Child refused =
          Child.start(
              Map.of(),
              Child.under(
                  create,
                  List.of(
                      Files.writeString(directory.resolve("bad.yaml"), misspelt).toString())))) {
        assertThat(refused.expect(1).err()).contains("unknown field");
      }
    }
  }

  /** As in the manifests, only the store and /tmp can be written. It needs root, to mount. */
  @Test
  void theSampleRunsWithAReadOnlyHomeAndWorkingDirectory() throws IOException {
    Path home = Files.createDirectory(directory.resolve("home"));
    List<String> readOnly =
        List.of(
            "unshare",
            "--mount",
            "sh",
            "-c",
            "mount -t tmpfs -o ro none $0 && cd $0 && ! touch probe && exec \"$@\"",
            home.toString());
    List<String> job =
        Child.java(
            TrainDistributed.class,
            List.of("-Duser.home=" + home),
            "--limit",
            128,
            "--until-epoch",
            1);
    Map<String, String> environment =
        Map.of(
            "HOME",
            home.toString(),
            "CKPT_DIR",
            directory.resolve("store").toString(),
            "DJL_CACHE_DIR",
            directory.resolve("djl").toString());
    try (Child child = Child.start(environment, Child.under(readOnly, job))) {
      assertThat(Samples.json(child.expect(0).out()).get("total_epochs").getAsInt()).isEqualTo(1);
    }
  }
}
