fn main() {
    shakedown_build::link_gpu_transport();
}
